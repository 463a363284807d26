#include "stand_in/nvrtc/inline_ptx.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

namespace stand_in {
namespace {

struct Instruction {
  std::string_view name, operands, constraints, emulation;
  bool needs_sm_80 = true;
};

constexpr std::string_view load_operands = "{%0,%1,%2,%3},[%4];";
constexpr std::string_view load_constraints = ":=r,=r,=r,=r,:r,";
constexpr std::string_view mma_operands = "{%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};";
constexpr std::string_view mma_constraints = ":+f,+f,+f,+f,:r,r,r,r,r,r,";

constexpr Instruction instructions[] = {
    {"cvt.f32.f16", "%0,%1;", ":=f,:h,", "widen_f16", false},
    {"cvt.rn.f16.f32", "%0,%1;", ":=h,:f,", "round_f16", false},
    {"ex2.approx.ftz.f32", "%0,%1;", ":=f,:f,", "raise_two", false},
    {"cvt.rn.f16x2.f32", "%0,%1,%2;", ":=r,:f,f,", "round_pair<stand_in::to_f16>"},
    {"cvt.rn.bf16x2.f32", "%0,%1,%2;", ":=r,:f,f,", "round_pair<stand_in::to_bf16>"},
    {"cvt.rna.tf32.f32", "%0,%1;", ":=r,:f,", "round_tf32"},
    {"ldmatrix.sync.aligned.m8n8.x4.shared.b16", load_operands, load_constraints,
     "load_matrices<stand_in::WarpCall::load>"},
    {"ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16", load_operands, load_constraints,
     "load_matrices<stand_in::WarpCall::load_transposed>"},
    {"cp.async.cg.shared.global", "[%0],[%1],16,%2;", "::r,l,r,", "start_copy"},
    {"cp.async.commit_group", ";", "::", "commit_copies"},
    {"cp.async.wait_group", "%0;", "::n,", "await_copies"},
    {"mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", mma_operands, mma_constraints,
     "multiply<stand_in::WarpCall::multiply_f16>"},
    {"mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", mma_operands, mma_constraints,
     "multiply<stand_in::WarpCall::multiply_bf16>"},
    {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", mma_operands, mma_constraints,
     "multiply<stand_in::WarpCall::multiply_tf32>"},
};

bool is_in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}

/// Takes a word, a literal, a comment or else one character from the front of `rest`.
std::string_view take_token(std::string_view& rest) {
  std::size_t size = 1;
  if (rest.starts_with("//")) {
    size = rest.find('\n');
  } else if (rest.starts_with("/*")) {
    size = std::min(rest.find("*/", 2), rest.size()) + 2;
  } else if (rest[0] == '"' || rest[0] == '\'') {
    while (size < rest.size() && rest[size] != rest[0]) size += rest[size] == '\\' ? 2 : 1;
    ++size;
  } else if (is_in_word(rest[0])) {
    // A quote inside a word separates digits.
    while (size < rest.size() && (is_in_word(rest[size]) || rest[size] == '\'')) ++size;
  }
  const std::string_view token = rest.substr(0, size);
  rest.remove_prefix(token.size());
  return token;
}

struct Statement {
  std::string text;         ///< Its string literals, joined.
  std::string constraints;  ///< Such as ":=r,:f,f,". Clobbers are left out.
  std::string arguments;    ///< Each after a comma.
};

/// Takes what follows the word `asm`, to its closing parenthesis.
Statement take_statement(std::string_view& rest) {
  Statement statement;
  int depth = 0, colons = 0;
  while (!rest.empty()) {
    std::string_view token = take_token(rest);
    if (token == "\n" || token.starts_with("//")) token = " ";
    if (token == "(") ++depth;
    if (depth > 1) {
      statement.arguments += token;
    } else if (token == ":") {
      if (++colons <= 2) statement.constraints += ':';
    } else if (token.size() >= 2 && token[0] == '"' && colons <= 2) {
      const std::string inside(token.substr(1, token.size() - 2));
      if (colons == 0) {
        statement.text += inside;
      } else if (!inside.empty()) {
        statement.constraints += inside + ',';
        statement.arguments += std::string(", stand_in::ptx::operand<'") + inside.back() + "'>";
      }
    }
    if (token == ")" && --depth == 0) break;
  }
  return statement;
}

/// The instruction's name and its operands, without white space.
std::pair<std::string, std::string> split(std::string text) {
  for (const char* const escape : {"\\n", "\\t"}) {
    for (std::size_t at = 0; (at = text.find(escape)) != std::string::npos;)
      text.replace(at, 2, " ");
  }
  text.erase(0, text.find_first_not_of(' '));
  const std::string name = text.substr(0, text.find_first_of(" ;"));
  text.erase(0, name.size());
  std::erase(text, ' ');
  return {name, text};
}

std::string call_for(const Statement& statement, int architecture) {
  const auto [name, operands] = split(statement.text);
  for (const Instruction& known : instructions) {
    if (known.name != name || known.operands != operands ||
        known.constraints != statement.constraints) {
      continue;
    }
    if (known.needs_sm_80 && architecture < 80) return "stand_in::ptx::needs_sm_80()";
    return "stand_in::ptx::" + std::string(known.emulation) + "(__LINE__" + statement.arguments +
           ')';
  }
  return "static_assert(false, \"this PTX is not modelled: " + statement.text + "\")";
}

}  // namespace

std::string rewrite_inline_ptx(std::string_view source, int architecture) {
  std::string rewritten;
  while (!source.empty()) {
    const std::string_view token = take_token(source);
    if (token != "asm" && token != "__asm__") {
      rewritten += token;
      continue;
    }
    const std::string_view before = source;
    rewritten += call_for(take_statement(source), architecture);
    rewritten.append(std::count(before.begin(), before.end() - source.size(), '\n'), '\n');
  }
  return rewritten;
}

}  // namespace stand_in
