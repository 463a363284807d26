#pragma once

#include "driver/metal/metal_function.hpp"
#include "metal/fixture.hpp"

namespace headrace::test {

/// What an application does with Metal by itself. It knows none of the driver's fences.
class Application {
 public:
  metal::Owned make_queue(metal::NSUInteger limit = 64) const {
    return metal::Owned(api_.new_queue(api_.device, limit));
  }
  metal::Owned make_event() const { return metal::Owned(api_.new_shared_event(api_.device)); }
  metal::Owned make_buffer(std::size_t bytes, bool is_private = false) const {
    const metal::NSUInteger untracked = 256, private_storage = 32;
    const auto options = metal::MTLResourceOptions{untracked | (is_private ? private_storage : 0)};
    return metal::Owned(api_.new_buffer(api_.device, bytes, options));
  }

  /// Encodes a pass of `append`, and leaves it open.
  metal::Id begin_append(metal::Id commands, const Buffer& word, std::uint32_t digit) const {
    metal::Id encoder = api_.compute_encoder(commands);
    driver::Memory memory;
    memory.handle = word.native_handle();
    std::array<detail::BoundArgument, 2> arguments = {
        {{{&memory, word.native_offset(), word.size()}}, {.scalar_size = sizeof digit}}};
    std::memcpy(arguments[1].scalar.data(), &digit, sizeof digit);
    append_.encode(encoder, {}, arguments, nullptr);
    return encoder;
  }

  /// Commits a command buffer of its own, and gives it.
  metal::Id append(NativeHandle queue, const Buffer& word, std::uint32_t digit) const {
    metal::Id commands = api_.command_buffer(static_cast<metal::Id>(queue));
    api_.end_encoding(begin_append(commands, word, digit));
    api_.commit(commands);
    return commands;
  }

 private:
  const metal::MetalApi& api_ = metal::metal_api();
  const metal::MetalFunction append_{metal::compile_library("append", append_source), "append"};
};

}  // namespace headrace::test
