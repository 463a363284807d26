// Operands are multiplied from left to right, each pair as one batch of matrix products.

#include <algorithm>
#include <cctype>
#include <map>

#include "graph/api/composite.hpp"

namespace headrace {
namespace {

using namespace compose;

/// A letter, or for the axes of an ellipsis a negative number, with -1 for the last.
using Labels = Indices;

struct Term {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, Index label) { return std::ranges::count(labels, label) != 0; }
Index place_of(const Labels& labels, Index label) {
  return std::ranges::find(labels, label) - labels.begin();
}

struct Subscripts {
  explicit Subscripts(std::string_view text) {
    if (const std::size_t dots = text.find("..."); dots != std::string_view::npos) {
      after.emplace(text.begin() + dots + 3, text.end());
      text = text.substr(0, dots);
    }
    before.assign(text.begin(), text.end());
    for (const Index letter : labels(0)) {
      if (letter < 0 || std::isalpha(static_cast<int>(letter)) == 0)
        reject("subscripts must be letters, and at most one \"...\"");
    }
  }

  Labels labels(Index unnamed) const {
    return joined({before, count_from(-unnamed, 0), after.value_or(Labels())});
  }

  Labels before;
  std::optional<Labels> after;  ///< Only with an ellipsis.
};

struct Equation {
  explicit Equation(std::string text) {
    std::erase(text, ' ');
    if (const std::size_t arrow = text.find("->"); arrow != std::string::npos) {
      output.emplace(text.substr(arrow + 2));
      text.resize(arrow);
    }
    for (std::size_t start = 0, end = 0; end != std::string::npos; start = end + 1) {
      end = text.find(',', start);
      inputs.emplace_back(text.substr(start, end - start));
    }
  }

  /// The labels of each operand, and then of the result.
  std::vector<Labels> resolve(const Indices& ranks) const {
    std::vector<Labels> all;
    std::map<Index, int> uses;
    Index unnamed = 0;
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      const Index extra = ranks[index] - std::ssize(inputs[index].labels(0));
      if (extra < 0 || (extra > 0 && !inputs[index].after))
        reject("the subscripts of operand {} do not fit its rank of {}", index + 1, ranks[index]);
      unnamed = std::max(unnamed, extra);
      for (const Index label : all.emplace_back(inputs[index].labels(extra))) ++uses[label];
    }
    Labels& result =
        all.emplace_back(output ? output->labels(output->after ? unnamed : 0) : Labels());
    for (const auto& [label, count] : uses) {
      if (!output && (label < 0 || count == 1)) result.push_back(label);
    }
    for (const Index label : result) {
      if (!uses.contains(label) || std::ranges::count(result, label) > 1) {
        reject("the result's subscript {} is repeated, or belongs to no operand",
               static_cast<char>(label));
      }
    }
    return all;
  }

  std::vector<Subscripts> inputs;
  std::optional<Subscripts> output;
};

Indices sizes_for(const Term& term, const Labels& labels) {
  Indices sizes = labels;
  for (Index& each : sizes) each = sizes_of(term.value)[place_of(term.labels, each)];
  return sizes;
}

Value arranged(const Term& term, Labels order) {
  for (Index& each : order) each = place_of(term.labels, each);
  return transpose(term.value, order);
}

// Takes the diagonal of each repeated label, and sums over those that nothing else needs.
Term simplified(Term term, const Labels& needed) {
  for (Index axis = std::ssize(term.labels) - 1; axis >= 0; --axis) {
    const Index label = term.labels[axis], first = place_of(term.labels, label);
    if (first != axis) {
      Indices sizes = sizes_of(term.value);
      const Index size = sizes[axis];
      if (sizes[first] != size)
        reject("a repeated subscript has the sizes {} and {}", sizes[first], size);
      sizes.erase(sizes.begin() + axis);
      sizes[first] = size * size;
      term.value = slice(reshape(move_axis(term.value, axis, first + 1), sizes), first, 0,
                         INT64_MAX, size + 1);
    } else if (!has(needed, label)) {
      term.value = sum(term.value, {axis});
    } else {
      continue;
    }
    term.labels.erase(term.labels.begin() + axis);
  }
  return term;
}

Term contract(Term a, Term b, const Labels& needed) {
  a = simplified(a, joined({needed, b.labels}));
  b = simplified(b, joined({needed, a.labels}));
  Labels batch, rows, inner, columns;
  for (const Index label : a.labels)
    (!has(b.labels, label) ? rows : has(needed, label) ? batch : inner).push_back(label);
  std::ranges::copy_if(b.labels, std::back_inserter(columns),
                       [&](Index label) { return !has(a.labels, label); });
  const Indices depth = ir::broadcast(sizes_for(a, inner), sizes_for(b, inner));
  const auto matrices = [&](const Term& term, const Labels& own) {
    const Indices lead = sizes_for(term, batch), kept = sizes_for(term, own);
    const Value whole = expand(arranged(term, joined({batch, own, inner})), depth);
    return reshape(whole, joined({lead, {ir::product(kept), ir::product(depth)}}));
  };
  const Value left = matrices(a, rows), right = move_axis(matrices(b, columns), -1, -2);
  const Value product = inner.empty() ? left * right : matmul(left, right);
  const Indices sizes = joined({part_of(sizes_of(product), 0, std::ssize(batch)),
                                sizes_for(a, rows), sizes_for(b, columns)});
  return {reshape(product, sizes), joined({batch, rows, columns})};
}

/// (operands...)
struct Einsum {
  std::string equation;

  // As `Equation::resolve`, or nothing while a rank is not known.
  std::optional<std::vector<Labels>> labels_of(const std::vector<ir::Type>& types) const {
    const Equation parsed(equation);
    if (parsed.inputs.size() != types.size())
      reject("the equation has {} operands, but {} are given", parsed.inputs.size(), types.size());
    if (!std::ranges::all_of(types, &ir::Type::ranked)) return {};
    Indices ranks(types.size());
    std::ranges::transform(types, ranks.begin(), &ir::Type::rank);
    return parsed.resolve(ranks);
  }

  ir::Type infer(const ir::Operands& in) const {
    const auto labels = labels_of(ir::Tuple::infer(in));
    const DType dtype = in.common_dtype(0, in.size());
    return labels ? ir::Type::of_rank(dtype, std::ssize(labels->back()))
                  : ir::Type::unranked(dtype);
  }

  Value decompose(const Values& in) const {
    std::vector<ir::Type> types(in.size());
    std::ranges::transform(in, types.begin(), type_of);
    const std::vector<Labels> labels = *labels_of(types);
    const DType dtype = in[0].dtype();
    const auto term_at = [&](std::size_t index) {
      return Term{is_floating(dtype) ? widened(in[index]) : in[index], labels[index]};
    };
    Term term = term_at(0);
    for (std::size_t index = 1; index < in.size(); ++index) {
      Labels needed;
      for (const Labels& later : std::span(labels).subspan(index + 1))
        needed.insert(needed.end(), later.begin(), later.end());
      term = contract(term, term_at(index), needed);
    }
    return as(arranged(simplified(term, labels.back()), labels.back()), dtype);
  }

  HEADRACE_ATTRIBUTES(Einsum, equation);
};

}  // namespace

Value einsum(std::string_view equation, const std::vector<Value>& operands) {
  const Scope scope("einsum", anchor_of("einsum", operands));
  return composite(Einsum{std::string(equation)}, operands);
}

}  // namespace headrace
