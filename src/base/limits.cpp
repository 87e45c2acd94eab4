#include "base/limits.h"

#include "base/error.h"

namespace lowbeam {

void Limit::refuse(int64_t amount, std::string_view subject) const {
  fail("{} has {} {}, and the limit is {}; {}", subject, amount, unit, max, remedy);
}

void Limit::refuse(std::string_view subject) const {
  fail("{} has more than {} {}, which is the limit; {}", subject, max, unit, remedy);
}

}  // namespace lowbeam
