#include "io/recognize.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"

namespace headrace::io {
namespace {

using namespace std::string_view_literals;

// A download that failed may be a whole page, or a server's short answer in XML.
bool is_markup(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return std::ranges::any_of(std::array{"<!", "<?xml", "<html", "<HTML", "<head"},
                             [&](const char* tag) { return text.starts_with(tag); });
}

// By the name of its first member, which follows a header of 30 bytes.
std::string_view recognize_archive(std::string_view archive) {
  const std::string_view first = archive.substr(0, 300);
  if (first.find("data.pkl") != std::string_view::npos) return "a PyTorch checkpoint";
  return first.find(".npy") != std::string_view::npos ? "an .npz file" : "a zip archive";
}

}  // namespace

std::string_view recognize_format(std::string_view start) {
  if (start.empty()) return "empty";
  if (start.starts_with("PK\3\4")) return recognize_archive(start);
  if (is_markup(start)) return "a web page";
  if (start.size() > 10 && start.substr(4, 6) == "\0\0\0\0{\""sv) return "a safetensors file";
  if (start.size() > 8 && start.substr(4, 4) == "ORTM") return "in ONNX Runtime's own .ort format";
  constexpr std::pair<std::string_view, std::string_view> signatures[] = {
      {"version https://git-lfs", "a Git LFS pointer (run `git lfs pull`)"},
      {npy_signature, "a NumPy array"},
      {"\x1F\x8B", "compressed with gzip"},
      {"\x80\x02\x8A\x0A\x6C\xFC\x9C\x46", "a PyTorch checkpoint"},
      {"\x80\x02", "a Python pickle"},
      {"\x80\x03", "a Python pickle"},
      {"\x80\x04", "a Python pickle"},
      {"\x80\x05", "a Python pickle"},
      {"\x89HDF", "an HDF5 file"},
      {"GGUF", "a GGUF model"},
      {"\x89PNG", "a PNG image"},
      {"\xFF\xD8\xFF", "a JPEG image"},
  };
  for (const auto& [signature, description] : signatures) {
    if (start.starts_with(signature)) return description;
  }
  return {};
}

void refuse_format(std::string_view expected, std::string_view start) {
  const std::string_view format = recognize_format(start);
  reject("it is not {}{}{}", expected, format.empty() ? "" : ", but ", format);
}

}  // namespace headrace::io
