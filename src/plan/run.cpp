#include "plan/run.h"

#include <utility>

namespace lowbeam::plan {

std::vector<Tensor> run_segments(const Outline& outline, std::span<const Tensor> inputs, sym::Bindings& sizes,
                                 std::span<std::byte*> buffers, const DeviceActions& device) {
  std::vector<std::pair<size_t, Tensor>> staged;
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::optional<Tensor> copy = device.stage_input(i);
    buffers[i] = (copy ? staged.emplace_back(i, std::move(*copy)).second : inputs[i]).bytes().data();
  }

  std::vector<Tensor> outputs(outline.output_count);
  for (int index = 0; index < std::ssize(outline.segments);) {
    const Segment& segment = outline.segments[index];
    device.prepare(index);
    for (const int buffer : segment.outputs) {
      const ir::Type& type = outline.buffers[buffer].type;
      const size_t output = buffer - inputs.size();
      outputs[output] = device.allocate_output(output, type.dtype, sizes.evaluate(type.shape));
      buffers[buffer] = outputs[output].bytes().data();
    }
    device.run_steps(index);
    if (!segment.predicate) break;

    const View& predicate = *segment.predicate;
    const int64_t width = size_of(predicate.dtype);
    int64_t element = 0;
    device.copy_to_host(&element, buffers[predicate.buffer] + sizes.evaluate(predicate.offset) * width, width);
    index = segment.next_segment(&element, sizes);
  }

  for (const auto& [input, copy] : staged) {
    if (outline.is_written[input]) device.write_back(inputs[input], copy);
  }
  return outputs;
}

}  // namespace lowbeam::plan
