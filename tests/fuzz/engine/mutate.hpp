#pragma once

// Changes that leave a file's framing intact, so that they reach what lies behind it.

#include <random>
#include <string>

namespace headrace::fuzz {

/// libFuzzer's own changes, with room to grow a little.
std::string mutate_bytes(std::string bytes);

/// Changes, repeats or drops one field of a protobuf message, at any depth.
std::string mutate_message(const std::string& message, std::minstd_rand& random);

/// Gives the first member of a zip archive the checksum of its contents, if it is stored as it is.
void repair_checksum(std::string& archive);

}  // namespace headrace::fuzz
