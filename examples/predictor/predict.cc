// Runs a model that takes one float input, on four threads that share it:
//
//   predict MODEL_DIR NUMBER...
#include <oarlock/predictor.h>

#include <future>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 3) throw std::invalid_argument("usage: predict MODEL_DIR NUMBER...");
  const oarlock::Predictor predictor(argv[1]);

  std::vector<float> numbers;
  for (int i = 2; i < argc; ++i) numbers.push_back(std::stof(argv[i]));
  // A flat array takes the shape of the input, if there is only one way.
  const auto input = oarlock::NamedTensor::of(predictor.inputs().at(0).name, {argc - 2}, numbers);

  std::vector<std::future<std::vector<oarlock::NamedTensor>>> answers(4);
  for (auto& answer : answers) answer = std::async(std::launch::async, [&] { return predictor.run({input}); });
  for (auto& answer : answers) {
    const oarlock::NamedTensor output = answer.get().front();
    std::cout << output.name << ":";
    for (const float value : output.values<float>()) std::cout << ' ' << value;
    std::cout << '\n';
  }
  return 0;
} catch (const oarlock::InputError& error) {
  std::cerr << "bad input: " << error.what() << '\n';
  return 2;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
