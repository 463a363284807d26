
#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "base/dispatch.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "executor/feeds.hpp"
#include "headrace/npy.hpp"
#include "model.hpp"
#include "platform/paths.hpp"
#include "platform/process.hpp"
#include "progress.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

namespace fs = std::filesystem;

// One part of a path, so that no output's name leads out of the folder.
std::string safe_name(std::string name) {
  constexpr std::size_t longest = 200;
  std::ranges::replace_if(
      name, [](unsigned char byte) { return byte == '/' || byte == '\\' || byte < 0x20; }, '_');
  if (name.empty() || name.starts_with('.')) name.replace(0, 1, "_");
  return platform::plain_file_name(std::string(cut_to(name, longest)));
}

std::vector<std::string> file_names(const Results& results) {
  std::set<std::string> taken;
  // Some file systems ignore case.
  const auto take = [&](std::string name) {
    for (char& each : name)
      each = static_cast<char>(std::tolower(static_cast<unsigned char>(each)));
    return taken.insert(name).second;
  };
  // Names that need no change keep their files, whatever the others turn into.
  std::vector<std::string> names;
  for (const auto& [key, tensor] : results) {
    const bool stays = safe_name(key.name()) == key.name() && take(key.name());
    names.push_back(stays ? key.name() : "");
  }
  for (auto name = names.begin(); const auto& [key, tensor] : results) {
    const std::string stem = safe_name(key.name());
    for (int copy = 1; name->empty(); ++copy) {
      const std::string candidate = copy == 1 ? stem : fmt::format("{}-{}", stem, copy);
      if (take(candidate)) *name = candidate;
    }
    *name++ += ".npy";
  }
  return names;
}

// All outputs are written aside first, so that a failure leaves the folder's files as they were.
std::vector<std::string> save_outputs(const Results& results, const fs::path& folder) {
  std::vector<std::string> names = file_names(results);
  const fs::path staging = folder / fmt::format(".headrace-{}", platform::process_id());
  std::error_code error;
  fs::create_directories(staging, error);
  if (error)
    fail(ErrorCode::io_error, "cannot write to {}: {}", platform::to_text(folder),
         platform::describe(error));
  try {
    auto name = names.begin();
    for (const auto& [key, tensor] : results) {
      const fs::path file = platform::to_path(*name++);
      if (fs::is_directory(folder / file))
        reject("cannot write {}: it is a folder", platform::to_text(folder / file));
      save_npy(staging / file, tensor);
    }
    for (std::string& each : names) {
      const fs::path file = platform::to_path(each);
      fs::rename(staging / file, folder / file);
      each = platform::to_text(folder / file);
    }
  } catch (...) {
    fs::remove_all(staging, error);
    throw;
  }
  fs::remove(staging, error);
  return names;
}

std::string first_values(const Tensor& tensor) {
  constexpr std::size_t shown = 6;
  return dispatch(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    const Tensor host = tensor.to_host();
    const std::span<const T> values = host.span<T>();
    std::string text;
    for (const T value : values.first(std::min(shown, values.size()))) {
      if constexpr (std::is_integral_v<T>) {
        text += fmt::format("{} ", value);
      } else {
        text += fmt::format(
            "{:.6g} ", static_cast<std::conditional_t<std::is_same_v<T, double>, T, float>>(value));
      }
    }
    return values.size() > shown ? text + "..." : text;
  });
}

// The graph has only numbers that stand for them, which would mean nothing in a file.
void refuse_strings(const std::vector<OnnxPort>& ports) {
  for (const auto& [name, type, shape] : ports) {
    const bool has_keys =
        type.kind == OnnxType::Kind::map || type.kind == OnnxType::Kind::sequence_of_maps;
    if (type.dtype && (type.key_dtype || !has_keys)) continue;
    fail(ErrorCode::unsupported,
         "\"{}\" is a {}, and this command reads and writes only numbers: run the model from "
         "Python or C++",
         name, to_string(type));
  }
}

}  // namespace

void run(const RunArguments& arguments) {
  const Model model = load_model(arguments);
  refuse_strings(model.ports.inputs());
  refuse_strings(model.ports.outputs());
  const Feeds feeds = read_inputs(model, arguments.inputs);
  Results results;  // With one entry for an output that the model lists twice.
  {
    const Progress progress("Running");
    for (const auto& [key, tensor] : model.executable.run(feeds)) results[key.name()] = tensor;
  }

  std::vector<std::string> paths;
  if (!arguments.output_folder.empty())
    paths = save_outputs(results, platform::to_path(arguments.output_folder));
  TableRows rows;
  for (const auto& [key, tensor] : results) {
    rows.push_back({key.name(), detail::describe(ValueInfo{{}, tensor.dtype(), tensor.shape()}),
                    paths.empty() ? first_values(tensor) : paths[rows.size()]});
  }
  print_table(rows);
}

}  // namespace headrace::cli
