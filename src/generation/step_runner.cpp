#include "generation/step_runner.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/division.hpp"
#include "base/fail.hpp"
#include "base/floats.hpp"
#include "executor/submit.hpp"
#include "platform/paths.hpp"
#include "runtime/access.hpp"

namespace headrace::generation {
namespace {

// On the CPU more rows gain nothing, and make a step slower to come round to other sequences.
constexpr std::size_t cpu_step_tokens = 256, gpu_step_tokens = 512;

std::shared_ptr<const detail::CompiledGraph> compile_step(ir::Program program,
                                                          const Context& context,
                                                          Precision precision) {
  std::vector<detail::Placeholder> placeholders;
  detail::CompiledGraph graph;
  const auto add = [&](const std::string& name, DType dtype) {
    graph.inputs.push_back({placeholders.size()});
    placeholders.push_back({name, {name, dtype, {}}});
  };
  add("tokens", DType::i64);
  add("places", DType::i32);
  add("is_long", DType::boolean);
  add("wanted", DType::i32);
  for (int index = 0; index < kv_cache::most_sequences; ++index)
    add(fmt::format("cache {}", index), DType::u8);
  if (detail::is_gpu(context)) {
    program = with_token_choice(std::move(program));
    for (const char* name : {"rules", "seen", "kept"}) add(name, DType::i32);
    graph.target_keys.emplace_back("choices");
    graph.targets.push_back({"choices", DType::i32, {}});
    graph.reports_first_target = true;
  }
  graph.placeholders = std::make_shared<decltype(placeholders)>(std::move(placeholders));
  graph.target_keys.emplace_back("logits");
  graph.targets.push_back({"logits", DType::f32, {}});
  graph.declared_targets = graph.targets;
  graph.placeholder_names = graph.target_names = std::make_shared<detail::NameIndex>();
  graph.target = detail::target_of(context, precision);
  return detail::prepare_graph(std::move(graph), std::move(program), {.precision = precision},
                               worker_count(context));
}

}  // namespace

StepRunner::StepRunner(const ModelFolder& folder, const Context& context,
                       const LanguageModelOptions& options)
    : is_for_gpu_(detail::is_gpu(context)) {
  if (options.cache_type != DType::f32 && !is_half(options.cache_type))
    reject("cache_type must be f32, f16 or bf16, but is {}", to_string(options.cache_type));
  StepProgram step = make_step_program(folder, options);
  rules_ = step.rules;
  most_tokens_ = is_for_gpu_ ? gpu_step_tokens : cpu_step_tokens;
  if (options.step_tokens != 0) most_tokens_ = options.step_tokens;
  if (rules_.has_one_row) most_tokens_ = 1;
  try {
    graph_ = compile_step(std::move(step.program), context, options.precision);
    // One token shows that the model runs, and leaves the plan that decoding needs.
    const Stream stream = context.create_stream({.non_blocking = true});
    std::array parts{StepPart{make_cache(stream, 1, nullptr, 0), 0, {0}}};
    if (is_for_gpu_) parts[0].order = TokenOrder{};
    vocabulary_size_ = run(stream, parts, {.name = "load"}).get().at("logits").shape()[1];
  } catch (const Error& error) {
    fail(error.code(), "cannot load {} as a language model: {}", platform::to_text(folder.decoder),
         error.what());
  }
}

std::shared_ptr<const KvCache> StepRunner::make_cache(const Stream& stream, std::size_t length,
                                                      const KvCache* old, std::size_t kept) const {
  const auto bytes = [this](std::size_t tokens) {
    return divide_up(static_cast<std::int64_t>(tokens), kv_cache::page_keys) * rules_.page_bytes;
  };
  const Buffer pages = stream.allocate(bytes(length));
  if (kept != 0) stream.copy(pages, old->pages.slice(0, bytes(kept)));
  return std::make_shared<KvCache>(KvCache{pages, Tensor::wrap(pages, DType::u8, {1})});
}

// Each number of rows needs a plan of its own, so rows are rounded up to a few dozen sizes.
std::size_t StepRunner::padded(std::size_t rows) const {
  if (rows <= 8 || rules_.mixes_rows) return rows;
  const std::size_t unit = std::max<std::size_t>(std::bit_ceil(rows) / 16, rows <= 32 ? 4 : 8);
  return std::min((rows + unit - 1) / unit * unit, most_tokens_);
}

// Sizes of 0 give the usual step a plan with no penalties to upload and no logits to copy.
std::array<Tensor, 3> StepRunner::choice_feeds(std::span<const StepPart> parts,
                                               std::size_t wanted) const {
  const bool penalizes = std::ranges::any_of(
      parts, [](const StepPart& part) { return part.order && !part.order->seen.empty(); });
  const std::size_t words = penalizes ? token_set_words(static_cast<Index>(vocabulary_size_)) : 0;
  std::vector<TokenRule> rules(wanted);
  std::vector<std::uint32_t> seen(wanted * words);
  std::vector<std::int32_t> kept;
  for (std::size_t index = 0; index < parts.size(); ++index) {
    if (const std::optional<TokenOrder>& order = parts[index].order) {
      rules[index] = order->rule;
      std::ranges::copy(order->seen, seen.data() + index * words);
    } else {
      kept.resize(wanted);
    }
  }
  std::iota(kept.begin(), kept.end(), 0);
  return {Tensor::from_bytes(DType::i32, {wanted, sizeof(TokenRule) / 4},
                             std::as_bytes(std::span(rules))),
          Tensor::from_bytes(DType::i32, {wanted, words}, std::as_bytes(std::span(seen))),
          Tensor::from(std::move(kept))};
}

Run StepRunner::run(const Stream& stream, std::span<const StepPart> parts,
                    const RunDescriptor& descriptor) const {
  std::vector<Token> tokens;
  std::vector<kv_cache::Place> places;
  std::vector<bool> is_long;
  std::vector<std::int32_t> wanted;
  for (const StepPart& part : parts) {
    kv_cache::Place place{static_cast<std::int32_t>(wanted.size()),
                          static_cast<std::int32_t>(part.position)};
    for (const Token token : part.tokens) {
      tokens.push_back(token);
      places.push_back(place);
      is_long.push_back(part.is_long);
      ++place.position;
    }
    wanted.push_back(static_cast<std::int32_t>(tokens.size()) - 1);
  }
  const std::size_t rows = padded(tokens.size());
  tokens.resize(rows);
  places.resize(rows);
  is_long.resize(rows);
  const std::size_t wanted_rows = std::min(std::bit_ceil(wanted.size()), rows);
  wanted.resize(wanted_rows);

  const std::vector<detail::Placeholder>& inputs = *graph_->placeholders;
  std::vector<Feeds::Entry> feeds;
  feeds.reserve(inputs.size());
  const auto feed = [&](Tensor tensor) {
    feeds.emplace_back(inputs[feeds.size()].key, std::move(tensor));
  };
  feed(Tensor::from(std::move(tokens), {rows, 1}));
  feed(Tensor::from_bytes(DType::i32, {rows, 2}, std::as_bytes(std::span(places))));
  feed(Tensor::from(std::move(is_long), {rows, 1}));
  feed(Tensor::from(std::move(wanted)));
  for (std::size_t index = 0; index < kv_cache::most_sequences; ++index)
    feed(parts[index < parts.size() ? index : 0].cache->start);
  std::vector<Results::Entry> destinations;
  if (is_for_gpu_) {
    for (Tensor& tensor : choice_feeds(parts, wanted_rows)) feed(std::move(tensor));
    destinations.emplace_back(graph_->target_keys.front(),
                              Tensor::zeros(DType::i32, {wanted_rows, 2}));
  }
  return detail::submit_run(graph_, {stream, inputs, Feeds(std::move(feeds)),
                                     Results(std::move(destinations)), descriptor});
}

std::vector<TokenChoice> StepRunner::choices_of(const Results& results) {
  const std::span<const std::int32_t> words = results.at("choices").span<std::int32_t>();
  std::vector<TokenChoice> choices;
  for (std::size_t at = 0; at < words.size(); at += 2)
    choices.push_back({words[at], std::bit_cast<float>(words[at + 1])});
  return choices;
}

}  // namespace headrace::generation
