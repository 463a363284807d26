#include <zip.h>

#include <cstring>
#include <system_error>

#include "base/fail.hpp"
#include "io/zip.hpp"
#include "io/zip_status.hpp"

namespace headrace::io {
namespace {

// The most that deflate can shrink anything by.
constexpr std::uint64_t best_ratio = 1032;

[[noreturn]] void refuse_zip(int code) {
  if (code == ZIP_ER_MEMORY) throw std::bad_alloc();
  if (code == ZIP_ER_NOZIP) reject("it is truncated or damaged: its zip directory is missing");
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string reason = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (code == ZIP_ER_READ) fail(ErrorCode::io_error, "{}", reason);
  reject("it is {}: {}", code == ZIP_ER_EOF ? "truncated" : "damaged", reason);
}

/// An open file as a source of libzip's, whose own would need a path or a C stream.
struct FileSource {
  std::shared_ptr<const platform::File> file;
  std::uint64_t size = 0, position = 0;
  zip_error_t error{};

  zip_int64_t read(std::span<std::byte> into) try {
    const std::size_t count = file->read(position, into);
    position += count;
    return static_cast<zip_int64_t>(count);
  } catch (const std::system_error& failure) {
    zip_error_set(&error, ZIP_ER_READ, failure.code().default_error_condition().value());
    return -1;
  }

  static zip_int64_t serve(void* self, void* data, zip_uint64_t bytes, zip_source_cmd_t command) {
    auto* const source = static_cast<FileSource*>(self);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE |
               ZIP_SOURCE_MAKE_COMMAND_BITMASK(ZIP_SOURCE_ACCEPT_EMPTY);
      case ZIP_SOURCE_OPEN:
        source->position = 0;
        return 0;
      case ZIP_SOURCE_READ:
        return source->read({static_cast<std::byte*>(data), bytes});
      case ZIP_SOURCE_SEEK: {
        const zip_int64_t place = zip_source_seek_compute_offset(source->position, source->size,
                                                                 data, bytes, &source->error);
        if (place < 0) return -1;
        source->position = place;
        return 0;
      }
      case ZIP_SOURCE_TELL:
        return static_cast<zip_int64_t>(source->position);
      case ZIP_SOURCE_STAT:
        return report_size(data, source->size);
      case ZIP_SOURCE_ERROR:
        return zip_error_to_data(&source->error, data, bytes);
      case ZIP_SOURCE_FREE:
        delete source;
        return 0;
      default:
        return 0;
    }
  }
};

zip_source_t* make_source(const InputFile& file, zip_error_t& error) {
  auto* const state = new FileSource{file.opened(), file.size()};
  zip_source_t* const source = zip_source_function_create(FileSource::serve, state, &error);
  if (source == nullptr) delete state;
  return source;
}

zip_source_t* make_source(std::span<const std::byte> bytes, zip_error_t& error) {
  return zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
}

template <class Contents>
zip_t* open_archive(const Contents& contents, int& code) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* const source = make_source(contents, error);
  zip_t* const archive =
      source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (archive == nullptr) zip_source_free(source);
  code = zip_error_code_zip(&error);
  return archive;
}

// Takes the mark "this name is UTF-8" off each entry of the directory.
void unmark_names(std::string& archive) {
  const auto number = [&](std::uint64_t at, std::size_t bytes) {
    std::uint64_t value = 0;
    if (at < archive.size() && bytes <= archive.size() - at)
      std::memcpy(&value, &archive[at], bytes);
    return value;
  };
  constexpr std::uint64_t entry_mark = 0x02014B50, entry_size = 46;
  // Where the directory starts is the last field of the closing record, or of its 64-bit form.
  std::uint64_t at = number(archive.size() - 6, 4);
  if (at == 0xFFFFFFFF) at = number(archive.size() - 50, 8);
  while (number(at, 4) == entry_mark && archive.size() - at >= entry_size) {
    archive[at + 9] &= ~0x08;
    at += entry_size + number(at + 28, 2) + number(at + 30, 2) + number(at + 32, 2);
  }
}

zip_stat_t describe_member(zip_t* archive, std::size_t index) {
  zip_stat_t member;
  if (zip_stat_index(archive, index, ZIP_FL_ENC_RAW, &member) != 0) {
    refuse_zip(zip_error_code_zip(zip_get_error(archive)));
  }
  return member;
}

class MemberStream final : public ByteStream {
 public:
  MemberStream(zip_t* archive, const zip_stat_t& member)
      : ByteStream(member.size), file_(zip_fopen_index(archive, member.index, 0), zip_fclose) {
    if (!file_) refuse_zip(zip_error_code_zip(zip_get_error(archive)));
  }

 private:
  void produce(std::uint64_t /*position*/, std::span<std::byte> into) override {
    const bool is_last = into.size() == left();
    while (!into.empty()) {
      const std::size_t count = read_some(into);
      if (count == 0) refuse_zip(ZIP_ER_EOF);
      into = into.subspan(count);
    }
    // libzip compares the checksum when it meets the end.
    if (std::byte more{}; is_last && read_some({&more, 1}) != 0) refuse_zip(ZIP_ER_INCONS);
  }

  std::size_t read_some(std::span<std::byte> into) const {
    const zip_int64_t count = zip_fread(file_.get(), into.data(), into.size());
    if (count < 0) refuse_zip(zip_error_code_zip(zip_file_get_error(file_.get())));
    return count;
  }

  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
};

}  // namespace

ZipReader::ZipReader(const InputFile& file) { open_source(file, FileStream(file)); }

ZipReader::ZipReader(std::span<const std::byte> bytes) { open_source(bytes, MemoryStream(bytes)); }

// libzip refuses the whole archive if a name that is marked as UTF-8 holds other bytes, or a
// control character. Headrace 0.1 marks every name, and NumPy every name that is not ASCII.
template <class Source>
void ZipReader::open_source(const Source& source, ByteStream&& contents) {
  int code = ZIP_ER_OK;
  zip_t* archive = open_archive(source, code);
  if (archive == nullptr && code == ZIP_ER_INCONS) {
    mended_ = contents.read_text(source.size());
    unmark_names(mended_);
    archive = open_archive(std::as_bytes(std::span(mended_)), code);
  }
  if (archive == nullptr) refuse_zip(code);
  archive_ = {archive, zip_discard};
  list_members(source.size());
}

void ZipReader::list_members(std::uint64_t archive_size) {
  const auto count = static_cast<std::size_t>(zip_get_num_entries(archive_.get(), 0));
  std::uint64_t room = archive_size;
  for (std::size_t index = 0; index < count; ++index) {
    const zip_stat_t member = describe_member(archive_.get(), index);
    // Members that overlap would let a small file stand for any amount of data.
    if (member.comp_size > room) reject("it is damaged: its members overlap");
    room -= member.comp_size;
    names_.emplace_back(member.name);
  }
}

std::unique_ptr<ByteStream> ZipReader::open(std::size_t index) const {
  const zip_stat_t member = describe_member(archive_.get(), index);
  if (member.encryption_method != ZIP_EM_NONE) fail(ErrorCode::unsupported, "it is encrypted");
  if (member.comp_method != ZIP_CM_STORE && member.comp_method != ZIP_CM_DEFLATE) {
    fail(ErrorCode::unsupported, "it is compressed by zip's method {}, and not deflated",
         member.comp_method);
  }
  if (member.size / (member.comp_method == ZIP_CM_STORE ? 1 : best_ratio) > member.comp_size) {
    reject("it is damaged: {} bytes cannot hold the {} that it claims", member.comp_size,
           member.size);
  }
  return std::make_unique<MemberStream>(archive_.get(), member);
}

}  // namespace headrace::io
