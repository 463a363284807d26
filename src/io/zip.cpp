#include "io/zip.hpp"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <memory>
#include <utility>

#include "base/atomic_file.hpp"
#include "base/fail.hpp"

namespace headrace::io {
namespace {

constexpr std::string_view local_mark = "PK\3\4", entry_mark = "PK\1\2", end_mark = "PK\5\6";
constexpr std::string_view wide_end_mark = "PK\6\6", locator_mark = "PK\6\7";
constexpr std::size_t end_bytes = 22, locator_bytes = 20;
// In a 32-bit field: the value is among the member's extra fields, under `wide_tag`.
constexpr std::uint64_t elsewhere = 0xFFFF'FFFF;
constexpr int wide_tag = 1, wide_version = 45;
constexpr int stored_method = 0, deflated_method = 8;
constexpr int encrypted_flag = 1, utf8_flag = 1 << 11;

// Little-endian fields, one after the other.
class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes, std::uint64_t offset = 0) : rest_(bytes) {
    take(offset);
  }

  bool empty() const { return rest_.empty(); }
  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) reject("it is truncated or damaged: a zip record runs past its end");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  std::uint64_t number(std::size_t bytes) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(bytes).data(), bytes);
    return value;
  }
  void expect(std::string_view mark) {
    if (take(mark.size()) != mark) reject("it is damaged: a zip record is not where it should be");
  }

 private:
  std::string_view rest_;
};

struct Directory {
  std::uint64_t count = 0, offset = 0;
};

Directory find_directory(std::string_view archive) {
  const std::size_t end = archive.size() < end_bytes
                              ? std::string_view::npos
                              : archive.rfind(end_mark, archive.size() - end_bytes);
  if (end == std::string_view::npos) reject("it is truncated: its zip directory is missing");
  if (end >= locator_bytes && archive.substr(end - locator_bytes).starts_with(locator_mark)) {
    FieldReader wide(archive, FieldReader(archive, end - locator_bytes + 8).number(8));
    wide.expect(wide_end_mark);
    wide.take(28);
    const std::uint64_t count = wide.number(8);
    wide.take(8);
    return {count, wide.number(8)};
  }
  return {FieldReader(archive, end + 10).number(2), FieldReader(archive, end + 16).number(4)};
}

void read_wide_fields(FieldReader extras, std::initializer_list<std::uint64_t*> values) {
  while (!extras.empty()) {
    const std::uint64_t tag = extras.number(2);
    FieldReader field(extras.take(extras.number(2)));
    for (std::uint64_t* value : values) {
      if (tag == wide_tag && *value == elsewhere) *value = field.number(8);
    }
  }
}

ZipMember read_entry(FieldReader& entry, std::string_view archive) {
  ZipMember member;
  entry.expect(entry_mark);
  entry.take(4);
  member.flags = entry.number(2);
  member.method = entry.number(2);
  entry.take(4);
  member.checksum = entry.number(4);
  std::uint64_t stored_size = entry.number(4);
  member.size = entry.number(4);
  const std::uint64_t name = entry.number(2), extras = entry.number(2), comment = entry.number(2);
  entry.take(8);
  std::uint64_t offset = entry.number(4);
  member.name = entry.take(name);
  read_wide_fields(FieldReader(entry.take(extras)), {&member.size, &stored_size, &offset});
  entry.take(comment);

  FieldReader local(archive, offset);
  local.expect(local_mark);
  local.take(22);
  const std::uint64_t local_name = local.number(2);
  local.take(local_name + local.number(2));
  member.stored = local.take(stored_size);
  return member;
}

std::uint32_t checksum_after(std::uint32_t before, std::span<const std::byte> bytes) {
  // Given no bytes, zlib would start afresh.
  if (bytes.empty()) return before;
  return crc32_z(before, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

// The output grows as it comes, so a size that the file only claims takes no memory.
void inflate_into(const ZipMember& member, std::string& output) {
  constexpr std::size_t step = std::size_t{1} << 20;
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
    fail(ErrorCode::out_of_memory, "zlib cannot start");
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  output.clear();
  std::string_view input = member.stored;
  for (int status = Z_OK; status != Z_STREAM_END;) {
    const std::size_t offered = std::min(input.size(), step), done = output.size();
    const std::size_t room = std::min<std::uint64_t>(member.size - done, step) + 1;
    output.resize(done + room);
    stream.next_in = reinterpret_cast<const Bytef*>(input.data());
    stream.avail_in = offered;
    stream.next_out = reinterpret_cast<Bytef*>(output.data() + done);
    stream.avail_out = room;
    status = inflate(&stream, Z_NO_FLUSH);
    input.remove_prefix(offered - stream.avail_in);
    output.resize(output.size() - stream.avail_out);
    if ((status != Z_OK && status != Z_STREAM_END) || output.size() > member.size)
      reject("it is damaged, and cannot be inflated");
  }
}

struct FieldWriter {
  std::string bytes;

  FieldWriter& text(std::string_view more) {
    bytes += more;
    return *this;
  }
  FieldWriter& number(std::size_t width, std::uint64_t value) {
    return text({reinterpret_cast<const char*>(&value), width});
  }
};

// What a member's two records share. Every size is written in 64 bits, so that large archives take
// the path that small ones test.
FieldWriter describe_member(const ZipSource& member, std::uint32_t checksum, std::size_t extras) {
  constexpr int first_of_1980 = 0x21;  // The same contents always give the same file.
  FieldWriter fields;
  fields.number(2, wide_version).number(2, utf8_flag).number(2, stored_method);
  fields.number(2, 0).number(2, first_of_1980).number(4, checksum);
  fields.number(4, elsewhere).number(4, elsewhere).number(2, member.name.size()).number(2, extras);
  return fields;
}

std::string closing_records(std::uint64_t count, std::uint64_t offset, std::uint64_t size) {
  FieldWriter end;
  // NumPy knows an empty archive by its starting with the last record.
  if (count > 0) {
    end.text(wide_end_mark).number(8, 44).number(2, wide_version).number(2, wide_version);
    end.number(8, 0).number(8, count).number(8, count).number(8, size).number(8, offset);
    end.text(locator_mark).number(4, 0).number(8, offset + size).number(4, 1);
  }
  count = std::min<std::uint64_t>(count, 0xFFFF);
  end.text(end_mark).number(4, 0).number(2, count).number(2, count);
  end.number(4, std::min(size, elsewhere)).number(4, std::min(offset, elsewhere)).number(2, 0);
  return end.bytes;
}

}  // namespace

std::vector<ZipMember> list_zip(std::string_view archive) {
  const auto [count, offset] = find_directory(archive);
  FieldReader entries(archive, offset);
  std::vector<ZipMember> members;
  std::size_t stored = 0;
  while (members.size() < count) {
    // Members that overlap would let a small file stand for any amount of data.
    stored += members.emplace_back(read_entry(entries, archive)).stored.size();
    if (stored > archive.size()) reject("it is damaged: its members overlap");
  }
  return members;
}

std::string_view unzip(const ZipMember& member, std::string& storage) {
  if ((member.flags & encrypted_flag) != 0) fail(ErrorCode::unsupported, "it is encrypted");
  if (member.method != stored_method && member.method != deflated_method) {
    fail(ErrorCode::unsupported, "it is compressed by zip's method {}, and not deflated",
         member.method);
  }
  if (member.method == deflated_method) inflate_into(member, storage);
  const std::string_view contents = member.method == deflated_method ? storage : member.stored;
  if (contents.size() != member.size ||
      checksum_after(0, std::as_bytes(std::span(contents))) != member.checksum) {
    reject("it is damaged: its checksum is wrong");
  }
  return contents;
}

void write_zip(const std::filesystem::path& path, const std::vector<ZipSource>& members) {
  std::deque<FieldWriter> headers;
  std::vector<std::span<const std::byte>> parts;
  FieldWriter directory;
  std::uint64_t offset = 0;
  for (const ZipSource& member : members) {
    if (member.name.size() > 0xFFFF || member.name.find('\0') != std::string::npos)
      reject("cannot write {}: a name is too long, or holds a zero byte", path.string());
    std::uint32_t checksum = 0;
    std::uint64_t size = 0;
    for (const std::span<const std::byte> part : member.parts) {
      checksum = checksum_after(checksum, part);
      size += part.size();
    }
    FieldWriter& local = headers.emplace_back();
    local.text(local_mark).text(describe_member(member, checksum, 20).bytes).text(member.name);
    local.number(2, wide_tag).number(2, 16).number(8, size).number(8, size);
    directory.text(entry_mark).number(2, wide_version);
    directory.text(describe_member(member, checksum, 28).bytes);
    directory.number(6, 0).number(4, 0).number(4, elsewhere).text(member.name);
    directory.number(2, wide_tag).number(2, 24).number(8, size).number(8, size).number(8, offset);
    parts.push_back(std::as_bytes(std::span(local.bytes)));
    parts.insert(parts.end(), member.parts.begin(), member.parts.end());
    offset += local.bytes.size() + size;
  }
  directory.text(closing_records(members.size(), offset, directory.bytes.size()));
  parts.push_back(std::as_bytes(std::span(directory.bytes)));
  write_atomically(path, parts);
}

}  // namespace headrace::io
