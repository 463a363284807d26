// Two streams that take turns on one buffer, through values in memory. The consumer's whole program
// is queued before the producer has any.

#include <headrace/context.hpp>

#include <iostream>

int main() {
  constexpr std::uint32_t items = 5;

  const hr::Context context("auto");
  const hr::Stream producer = context.create_stream({.non_blocking = true, .name = "producer"});
  const hr::Stream consumer = context.create_stream({.non_blocking = true, .name = "consumer"});
  const hr::Buffer mailbox = producer.allocate(sizeof(std::uint32_t));
  const hr::Buffer produced = producer.allocate(sizeof(std::uint32_t));
  const hr::Buffer consumed = producer.allocate(sizeof(std::uint32_t));
  produced.store_value(0);
  consumed.store_value(0);

  std::vector<hr::Future<std::vector<std::uint32_t>>> received;
  for (std::uint32_t item = 1; item <= items; ++item) {
    consumer.wait_value(produced, item);
    received.push_back(consumer.download<std::uint32_t>(mailbox));
    consumer.write_value(consumed, item);
  }
  std::cout << context.describe_stalls();

  for (std::uint32_t item = 1; item <= items; ++item) {
    producer.wait_value(consumed, item - 1);
    producer.fill(mailbox, item * item);
    producer.write_value(produced, item);
  }

  std::uint32_t sum = 0;
  for (const auto& item : received) sum += item.get().at(0);
  std::cout << "the squares up to " << items << " add up to " << sum << '\n';
  return sum == 55 && context.races().empty() ? 0 : 1;
}
