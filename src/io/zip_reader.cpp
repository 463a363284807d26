#include <fcntl.h>
#include <unistd.h>
#include <zip.h>

#include <cerrno>

#include "base/atomic_file.hpp"
#include "base/fail.hpp"
#include "io/zip.hpp"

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

zip_t* open_archive(const InputFile& file) {
  const int copy = fcntl(file.descriptor(), F_DUPFD_CLOEXEC, 0);
  if (copy < 0) fail_on_file("open", file.path(), errno);
  int code = ZIP_ER_OK;
  zip_t* const archive = zip_fdopen(copy, 0, &code);  // It takes the copy only if it succeeds.
  if (archive != nullptr) return archive;
  close(copy);
  refuse_zip(code);
}

zip_t* open_archive(std::span<const std::byte> bytes) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* const source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, &error);
  zip_t* const archive =
      source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (archive != nullptr) return archive;
  zip_source_free(source);
  refuse_zip(zip_error_code_zip(&error));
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

ZipReader::ZipReader(const InputFile& file) : archive_(open_archive(file), zip_discard) {
  list_members(file.size());
}

ZipReader::ZipReader(std::span<const std::byte> bytes)
    : archive_(open_archive(bytes), zip_discard) {
  list_members(bytes.size());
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
