#include "io/npz.hpp"

#include <set>

#include "base/fail.hpp"
#include "headrace/npy.hpp"
#include "io/npy_format.hpp"
#include "io/recognize.hpp"

namespace headrace {
namespace io {
namespace {

constexpr std::string_view array_suffix = ".npy";

TensorMap read_all(const NpzFile& file) {
  std::vector<TensorMap::Entry> entries;
  for (const std::string& name : file.names()) entries.emplace_back(name, file.read(name));
  return TensorMap(std::move(entries));
}

}  // namespace

NpzFile::NpzFile(const std::filesystem::path& path)
    : title_(path.string()), file_(std::in_place, path), bytes_(file_->map()) {
  list_members();
}

NpzFile::NpzFile(std::string_view bytes) : title_("the archive"), bytes_(bytes) { list_members(); }

void NpzFile::list_members() try {
  if (!bytes_.starts_with(zip_signature)) refuse_format("an .npz file", bytes_);
  for (const ZipMember& member : list_zip(bytes_)) {
    if (member.name.ends_with("/data.pkl"))
      reject("it is not an .npz file, but a PyTorch checkpoint");
    if (!member.name.ends_with(array_suffix)) continue;
    const std::string name(member.name.substr(0, member.name.size() - array_suffix.size()));
    if (!members_.emplace(name, member).second) reject("it has two arrays named \"{}\"", name);
    names_.push_back(name);
  }
} catch (const Error& error) {
  fail(error.code(), "cannot read {}: {}", title_, error.what());
}

Tensor NpzFile::read(const std::string& name) const try {
  std::string inflated;
  Tensor tensor = decode_npy(unzip(members_.at(name), inflated));
  if (file_) file_->release_pages();
  return tensor;
} catch (const std::bad_alloc&) {
  fail(ErrorCode::out_of_memory, "cannot read \"{}\" in {}: there is too little memory", name,
       title_);
} catch (const Error& error) {
  fail(error.code(), "cannot read \"{}\" in {}: {}", name, title_, error.what());
}

}  // namespace io

TensorMap load_npz(const std::filesystem::path& path) { return io::read_all(io::NpzFile(path)); }

TensorMap load_npz(std::span<const std::byte> bytes) {
  return io::read_all(
      io::NpzFile(std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size())));
}

void save_npz(const std::filesystem::path& path, const TensorMap& tensors) {
  std::vector<io::EncodedNpy> arrays;
  arrays.reserve(tensors.size());  // The members point into them.
  std::vector<io::ZipSource> members;
  std::set<std::string> names;
  for (const auto& [key, tensor] : tensors) {
    if (!names.insert(key.name()).second)
      reject("cannot write {}: two tensors are named \"{}\"", path.string(), key.name());
    const io::EncodedNpy& array = arrays.emplace_back(io::encode_npy(tensor));
    members.push_back({key.name() + std::string(io::array_suffix),
                       {std::as_bytes(std::span(array.header)), array.elements.bytes()}});
  }
  io::write_zip(path, members);
}

}  // namespace headrace
