#pragma once

#include "io/model_writer.hpp"
#include "support/scratch_folder.hpp"
#include "support/tensors.hpp"

namespace headrace::test {

/// A seeded model of two layers, as ONNX Runtime GenAI's builder writes one. The second has a
/// window.
struct TinyDecoder {
  static constexpr int vocabulary = 40, context_length = 300, end_token = 7;
  static constexpr int heads = 4, key_heads = 2, depth = 8, width = heads * depth;

  /// Writes its files into the folder.
  explicit TinyDecoder(const ScratchFolder& folder) {
    ModelWriter model;
    model.input("input_ids", DType::i64, {"batch", "length"})
        .input("attention_mask", DType::i64, {"batch", "total"})
        .weight("one", longs({1}))
        .weight("embeddings", seeded({vocabulary, width}, 1))
        .weight("gain", floats(std::vector<float>(width, 1.25F)))
        .weight("cosines", seeded({context_length, depth / 2}, 1))
        .weight("sines", seeded({context_length, depth / 2}, 1))
        .node("ReduceSum", {"attention_mask", "one"}, {"count"})
        .node("Sub", {"count", "one"}, {"last"})
        .node("Shape", {"attention_mask"}, {"longest"}, {{"start", 1}})
        .node("Gather", {"embeddings", "input_ids"}, {"sum0"})
        .node("SimplifiedLayerNormalization", {"sum0", "gain"}, {"normal0"});
    for (const int layer : {0, 1}) {
      const auto own = [&](const char* name) { return name + std::to_string(layer); };
      const auto next = [&](const char* name) { return name + std::to_string(layer + 1); };
      for (const char* past : {"past_key", "past_value"})
        model.input(own(past), DType::f32, {"batch", key_heads, "past", "depth"});
      model.weight(own("in"), seeded({width, (heads + 2 * key_heads) * depth}, 0.3F))
          .weight(own("out"), seeded({width, width}, 0.4F))
          .node("MatMul", {own("normal"), own("in")}, {own("packed")})
          .node("com.microsoft:GroupQueryAttention",
                {own("packed"), "", "", own("past_key"), own("past_value"), "last", "longest",
                 "cosines", "sines"},
                {own("mixed"), own("key"), own("value")},
                {{"num_heads", heads},
                 {"kv_num_heads", key_heads},
                 {"do_rotary", 1},
                 {"local_window_size", layer == 1 ? 20 : -1}})
          .node("MatMul", {own("mixed"), own("out")}, {own("change")})
          .node("com.microsoft:SkipSimplifiedLayerNormalization",
                {own("sum"), own("change"), "gain"}, {next("normal"), "", "", next("sum")});
    }
    model.weight("head", seeded({width, vocabulary}, 0.4F))
        .node("MatMul", {"normal2", "head"}, {"logits"})
        .output("logits");
    folder.write("model.onnx", model.bytes());
    folder.write("genai_config.json", R"({"model": {"context_length": 300, "eos_token_id": 7,
                                          "decoder": {"filename": "model.onnx"}}})");
  }

 private:
  Tensor seeded(const Shape& shape, float size) {
    std::vector<float> values(shape.element_count());
    for (float& value : values) value = size * (static_cast<float>(random_() % 2001) / 1000 - 1);
    return floats(std::move(values), shape);
  }

  std::mt19937 random_{1};
};

}  // namespace headrace::test
