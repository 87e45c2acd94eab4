// A server loop over the installed library alone. Several threads take requests from standard input and share an
// engine.
//
//     server MODEL [CALLERS]
//
// A request is a line: an id, and for each input its shape and its float32 or int64 elements. The answer has that form
// too, or is the id and an error. Answers may come in any order.
//
//     7 [2 3] 0 1 2 3 4 5     ->     7 [2 1] 0.25 -1.5
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <lowbeam.hpp>
#include <mutex>
#include <sstream>
#include <string>
#include <thread>
#include <variant>
#include <vector>

namespace {

using Elements = std::variant<std::vector<float>, std::vector<int64_t>>;

Elements elements_for(int32_t dtype) {
  if (dtype == LOWBEAM_FLOAT32) return std::vector<float>();
  if (dtype == LOWBEAM_INT64) return std::vector<int64_t>();
  throw std::runtime_error("this server knows only float32 and int64");
}

/// Reads numbers for as long as there are any.
template <class T>
void read_all(std::istream& request, std::vector<T>& numbers) {
  for (T number; request >> number;) numbers.push_back(number);
  request.clear();
}

lowbeam_tensor read_tensor(std::istream& request, const lowbeam_port& port, Elements& elements) {
  std::vector<int64_t> shape;
  char open = 0;
  char close = 0;
  read_all(request >> open, shape);
  request >> close;
  if (open != '[' || close != ']') throw std::runtime_error(std::string("the shape of ") + port.name + " is missing");
  const auto read = [&](auto& numbers) {
    read_all(request, numbers);
    const lowbeam_tensor tensor = lowbeam::view(numbers.data(), static_cast<lowbeam_dtype>(port.dtype), shape);
    if (tensor.capacity == numbers.size() * sizeof(numbers[0])) return tensor;
    throw std::runtime_error(std::string("the elements of ") + port.name + " do not fill its shape");
  };
  return std::visit(read, elements = elements_for(port.dtype));
}

void write_tensor(std::ostream& answer, const lowbeam::Output& output) {
  const lowbeam_tensor& tensor = output.tensor();
  answer << " [";
  for (int32_t axis = 0; axis < tensor.rank; ++axis) answer << (axis > 0 ? " " : "") << tensor.shape[axis];
  answer << "]";
  const auto write = [&](const auto& like) {
    using T = std::decay_t<decltype(like[0])>;
    const size_t count = static_cast<size_t>(lowbeam_size_in_bytes(&tensor)) / sizeof(T);
    for (size_t i = 0; i < count; ++i) answer << " " << output.data<T>()[i];
  };
  std::visit(write, elements_for(tensor.dtype));
}

std::string answer_to(const std::string& line, lowbeam::Engine& engine) {
  std::istringstream request(line);
  std::string id;
  request >> id;
  try {
    const std::vector<lowbeam_port> ports = engine.inputs();
    std::vector<Elements> elements(ports.size());
    std::vector<lowbeam_tensor> inputs(ports.size());
    for (size_t i = 0; i < ports.size(); ++i) inputs[i] = read_tensor(request, ports[i], elements[i]);
    std::ostringstream answer;
    answer.precision(9);
    engine.reset_state();  // requests are independent
    for (const lowbeam::Output& output : engine(inputs)) write_tensor(answer, output);
    return id + answer.str();
  } catch (const std::exception& error) {
    return id + " error: " + error.what();
  }
}

void serve(lowbeam::Engine session) {
  static std::mutex reading;
  static std::mutex writing;
  for (std::string line;;) {
    if (const std::lock_guard lock(reading); !std::getline(std::cin, line)) return;
    const std::string answer = answer_to(line, session);
    const std::lock_guard lock(writing);
    std::cout << answer << '\n' << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) {
  const long count = argc == 3 ? std::strtol(argv[2], nullptr, 10) : 4;
  if (argc < 2 || argc > 3 || count < 1 || count > 256) {
    std::cerr << "usage: server MODEL [CALLERS, from 1 to 256]\n";
    return 2;
  }
  std::cin.tie(nullptr);  // or reading would flush the output, without its lock
  try {
    const lowbeam::Engine engine(argv[1]);
    for (const lowbeam_port& port : engine.inputs()) std::cerr << port.name << ": " << port.type << '\n';
    std::vector<std::thread> callers(count);
    for (std::thread& caller : callers) caller = std::thread(serve, engine.session());
    for (std::thread& caller : callers) caller.join();
  } catch (const std::exception& error) {
    std::cerr << "server: " << error.what() << '\n';
    return 1;
  }
}
