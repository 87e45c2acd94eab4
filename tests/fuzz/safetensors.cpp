// A safetensors file.
#include "formats/safetensors.h"

#include "fuzz/harness.h"

namespace lowbeam::fuzz {

void test_input(const Bytes& input) { touch(formats::read_safetensors(input).tensors); }

}  // namespace lowbeam::fuzz
