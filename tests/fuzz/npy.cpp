// An .npy file, or a zip archive of them.
#include "formats/npz.h"
#include "fuzz/harness.h"

namespace lowbeam::fuzz {

void take(const Bytes& input) {
  touch(input.text().starts_with("PK") ? formats::read_npz(input)
                                       : std::vector<NamedTensor>{{"", formats::read_npy(input)}});
}

}  // namespace lowbeam::fuzz
