// A bare pickle, or the archive that torch.save puts around one.
#include "formats/pickle.h"

#include "fuzz/harness.h"

namespace lowbeam::fuzz {

void test_input(const Bytes& input) {
  if (input.text().starts_with("PK")) {
    touch(formats::read_saved_tensors(input));
    return;
  }
  std::vector<std::byte> memory(4096);
  const auto storage = [&](std::string_view key) {
    const int64_t misalignment = key.empty() ? 0 : key.back() & 3;
    return Bytes(memory.data() + misalignment, std::ssize(memory) - misalignment);
  };
  touch(formats::unpickle(input.text(), storage, formats::UnknownObjects::kSkip));
  touch(formats::unpickle(input.text(), storage, formats::UnknownObjects::kRefuse));
}

}  // namespace lowbeam::fuzz
