// LanguageModel, TokenSequence and Generation.

#include <nanobind/stl/filesystem.h>

#include "arrays.hpp"
#include "future.hpp"
#include "headrace/language_model.hpp"

namespace headrace::python {
namespace {

using Tokens = std::vector<std::int64_t>;
using TokenIds = Hinted<"collections.abc.Iterable[typing.SupportsIndex]">;

// Unlike nanobind's own conversion, it takes any iterable, and says what is wrong with an item.
Tokens to_tokens(nb::handle ids) {
  if (nb::isinstance<nb::str>(ids) || nb::isinstance<nb::bytes>(ids))
    throw nb::type_error("expected token ids, but got text, which a tokenizer turns into them");
  Tokens tokens;
  for (const nb::handle id : nb::iter(ids)) {
    int overflow = 0;
    tokens.push_back(PyLong_AsLongLongAndOverflow(id.ptr(), &overflow));
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    if (overflow != 0) {
      throw Error(ErrorCode::invalid_argument,
                  std::string("the token id ") + nb::str(id).c_str() + " is out of range");
    }
  }
  return tokens;
}

std::size_t to_count(const char* name, std::int64_t count) {
  if (count >= 0) return count;
  throw Error(ErrorCode::invalid_argument,
              name + (" must not be negative, but is " + std::to_string(count)));
}

/// As with a Python generator, dropping one that a loop has left stops it.
class GenerationIterator {
 public:
  explicit GenerationIterator(Generation generation) : generation_(std::move(generation)) {}
  GenerationIterator(const GenerationIterator&) = delete;
  GenerationIterator& operator=(const GenerationIterator&) = delete;
  ~GenerationIterator() {
    if (is_iterated_) cancel();
  }

  FutureOf<Hinted<"int | None">> next() const {
    return AnyFuture(generation_.next(),
                     [](std::optional<std::int64_t> token) { return nb::cast(token); });
  }
  FutureOf<Hinted<"int | None">> iterate() {
    is_iterated_ = true;
    return next();
  }
  void cancel() const { generation_.cancel(); }

 private:
  Generation generation_;
  bool is_iterated_ = false;
};

void bind_generation(nb::module_& module) {
  const auto itself = [](nb::handle_t<GenerationIterator> self) -> Hinted<"typing.Self"> {
    return nb::borrow(self);
  };
  nb::class_<GenerationIterator>(module, "Generation",
                                 "Token ids as they are generated, for `for` and `async for`.")
      .def("next", &GenerationIterator::next, "The next token, or None after the last.")
      .def("cancel", &GenerationIterator::cancel,
           "Stops it, and takes the tokens that were not read out of the sequence again.")
      .def("__iter__", itself)
      .def("__aiter__", itself)
      .def(
          "__next__", [](GenerationIterator & self) -> Hinted<"int"> {
            nb::object token = self.iterate().result_or_cancel();
            if (token.is_none()) throw nb::stop_iteration();
            return token;
          })
      .def(
          "__anext__", [](GenerationIterator & self) -> Hinted<"collections.abc.Awaitable[int]"> {
            return imported("headrace._futures", "next_in_asyncio")(AnyFuture(self.iterate()));
          });
}

void bind_sequence(nb::module_& module) {
  const GenerationOptions usual;
  nb::class_<TokenSequence>(module, "TokenSequence",
                            "A list of tokens, with its KV cache. Calls are work in its stream.")
      .def_prop_ro("stream", &TokenSequence::stream, nb::rv_policy::copy)
      .def("__len__", &TokenSequence::length,
           "How many tokens it has once its queued work is done. Of a generation, those so far.")
      .def(
          "append",
          [](const TokenSequence& self, const TokenIds& tokens, Timeout timeout) -> VoidFuture {
            return AnyFuture(self.append(to_tokens(tokens), {deadline_after(timeout)}));
          },
          "tokens"_a, nb::kw_only(), "timeout"_a = nb::none(),
          "Adds the tokens, and runs the model over them.")
      .def(
          "generate",
          [](const TokenSequence& self, std::optional<std::int64_t> max_tokens, float temperature,
             std::int64_t top_k, float top_p, float min_p, float repetition_penalty,
             const std::optional<Hinted<"typing.SupportsIndex">>& seed,
             const std::optional<TokenIds>& stop_tokens, Timeout timeout) {
            GenerationOptions options{.temperature = temperature,
                                      .top_k = to_count("top_k", top_k),
                                      .top_p = top_p,
                                      .min_p = min_p,
                                      .repetition_penalty = repetition_penalty};
            if (max_tokens) options.max_tokens = to_count("max_tokens", *max_tokens);
            if (seed) options.seed = PyLong_AsUnsignedLongLongMask(seed->ptr());
            if (PyErr_Occurred() != nullptr) throw nb::python_error();
            if (stop_tokens) options.stop_tokens = to_tokens(*stop_tokens);
            options.deadline = deadline_after(timeout);
            return new GenerationIterator(self.generate(options));
          },
          "max_tokens"_a = nb::none(), nb::kw_only(), "temperature"_a = usual.temperature,
          "top_k"_a = usual.top_k, "top_p"_a = usual.top_p, "min_p"_a = usual.min_p,
          "repetition_penalty"_a = usual.repetition_penalty, "seed"_a = nb::none(),
          "stop_tokens"_a = nb::none(), "timeout"_a = nb::none(),
          "Samples tokens and appends them. By default greedily, up to the model's end token.")
      .def(
          "rewind",
          [](const TokenSequence& self, std::int64_t length) -> VoidFuture {
            return AnyFuture(self.rewind(to_count("length", length)));
          },
          "length"_a, "Keeps the first `length` tokens.")
      .def(
          "tokens", [](const TokenSequence& self) -> FutureOf<Hinted<"list[int]">> {
            return AnyFuture(self.tokens(), [](const Tokens& all) { return nb::cast(all); });
          })
      .def(
          "logits",
          [](const TokenSequence& self) -> FutureOf<Array> {
            return AnyFuture(self.logits(), [](const std::vector<float>& logits) {
              return to_array(Tensor::from(logits));
            });
          },
          "The model's scores for the token after the last.")
      .def(
          "copy",
          [](const TokenSequence& self, const std::optional<Stream>& stream) {
            return self.copy(stream.value_or(self.stream()));
          },
          "stream"_a = nb::none(), owns_weights<TokenSequence>,
          "Another sequence with these tokens, which shares the cache until either adds to it.");
}

}  // namespace

void bind_language_models(nb::module_& module) {
  bind_generation(module);
  bind_sequence(module);
  nb::class_<LanguageModel>(module, "LanguageModel", "A decoder, compiled to generate tokens.")
      .def_prop_ro("context", &LanguageModel::context, nb::rv_policy::copy)
      .def_prop_ro("context_length", &LanguageModel::context_length)
      .def_prop_ro("vocabulary_size", &LanguageModel::vocabulary_size)
      .def_prop_ro("end_tokens", &LanguageModel::end_tokens)
      .def("cached_plans", &LanguageModel::cached_plans)
      .def_prop_ro("cache_bytes_per_token", &LanguageModel::cache_bytes_per_token)
      .def(
          "create_sequence",
          [](const LanguageModel& self, const std::optional<Stream>& stream) {
            return stream ? self.create_sequence(*stream) : self.create_sequence();
          },
          "stream"_a = nb::none(), owns_weights<TokenSequence>,
          "An empty sequence, by default in a new non-blocking stream.");

  const LanguageModelOptions usual;
  module.def(
      "load_language_model",
      [](const std::filesystem::path& path, const std::optional<Context>& context,
         const DTypeLike& cache_type, Precision precision, std::size_t context_length,
         std::size_t step_tokens) {
        const LanguageModelOptions options{to_dtype(cache_type), precision, context_length,
                                           step_tokens};
        const WithoutGil unlocked;
        return load_language_model(path, context ? *context : default_context(), options);
      },
      "path"_a, "context"_a = nb::none(), nb::kw_only(), "cache_type"_a = usual.cache_type,
      "precision"_a = usual.precision, "context_length"_a = usual.context_length,
      "step_tokens"_a = usual.step_tokens, owns_weights<LanguageModel>,
      "Reads a folder from ONNX Runtime GenAI's builder or from Optimum, or one .onnx file in it.");
}

}  // namespace headrace::python
