// Runs the manual's examples, in a folder that has demo/ and a model.onnx. A failure throws.

#include <iostream>

#include "examples.hpp"

int main() {
  for (const Example& example : examples()) {
    std::cerr << example.place << (example.runs ? "\n" : " is only compiled\n");
    if (!example.runs) continue;
    Given given;
    example.function(given);
    given.context.synchronize();
  }
}
