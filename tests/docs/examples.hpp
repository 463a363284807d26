#pragma once

#include <headrace/headrace.hpp>

/// What an example of the manual may use without making it. gather_examples.py has the same list.
struct Given {
  Given() { graph.output("y", x + x); }

  hr::Context context{"cpu"};
  hr::Stream stream = context.create_stream();
  hr::Graph graph;
  hr::Value x = graph.placeholder("x", hr::DType::f32, {"batch", 2});
  hr::Value flag = graph.constant(hr::Tensor::scalar(true));
  hr::Value loss = x * graph.variable("w", hr::Tensor::scalar(2.0F));
  std::vector<float> values = std::vector<float>(1024, 1);
  hr::Tensor image = hr::Tensor::zeros(hr::DType::u8, {1, 1, 8, 8});
  hr::Tensor batch = hr::Tensor::from(values, {512, 2});
  hr::Feeds feeds{{x, batch}};
  hr::Kernel kernel{"double", {.cpu = [](const hr::KernelBlock& block) {
                      block.buffer<float>(0)[block.index.x] *= block.scalar<float>(1);
                    }}};
};

struct Example {
  std::string place;
  bool runs;
  void (*function)(Given&);
};

std::vector<Example> examples();
