// An .npy file, or a zip archive of them.
#include "formats/npz.h"
#include "fuzz/harness.h"

namespace lowbeam::fuzz {

void test_input(const Bytes& input) {
  const auto wants_all = [](const std::string& /*name*/) { return true; };
  touch(input.text().starts_with("PK") ? formats::read_npz(formats::ZipReader(input), wants_all)
                                       : std::vector<NamedTensor>{{"", formats::read_npy(input)}});
}

}  // namespace lowbeam::fuzz
