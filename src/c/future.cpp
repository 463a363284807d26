#include "c/calls.hpp"

namespace headrace::c {

Future<void> when_ready(const AnyFuture& future, std::function<void(const Status&)> function) {
  return std::visit(
      [&]<class Typed>(const Typed& typed) {
        using Ready = Future<typename Typed::value_type>;
        return typed.then(
            [function = std::move(function)](const Ready& ready) { function(ready.status()); });
      },
      future);
}

}  // namespace headrace::c

using namespace headrace;
using namespace headrace::c;

hr_status* hr_future_ready(hr_future* future, int32_t* ready) {
  return give(__func__, ready, [&] {
    return std::visit([](const auto& typed) { return typed.ready(); }, *hold(future));
  });
}

hr_status* hr_future_wait(hr_future* future, int64_t timeout_ns, int32_t* in_time) {
  return timed(__func__, timeout_ns, in_time, [&](Timeout limit) {
    const auto wait_for = [&](const auto& typed) {
      if (!typed.wait_for(limit)) return false;
      typed.status().throw_if_failed();
      return true;
    };
    return std::visit(wait_for, *hold(future));
  });
}

hr_status* hr_future_on_ready(hr_future* future, hr_callback callback, void* user) {
  return call(__func__, [&] {
    const auto any = hold(future);
    when_ready(*any, calling(callback, user));
  });
}

hr_status* hr_future_cancel(hr_future* future) {
  return call(__func__,
              [&] { std::visit([](const auto& typed) { typed.cancel(); }, *hold(future)); });
}

hr_status* hr_future_elements(hr_future* future, const void** elements, size_t* count) {
  return give(__func__, elements, [&] {
    std::size_t& length = output(count);
    const auto elements_of = [&](const auto& typed) -> const void* {
      if constexpr (requires { typed.get().data(); }) {
        length = typed.get().size();
        return typed.get().data();
      } else {
        refuse("the future is not that of a download, of tokens or of logits");
      }
    };
    return std::visit(elements_of, *hold(future));
  });
}

hr_status* hr_promise_create(hr_promise** promise) {
  return give(__func__, promise, [] { return Promise<void>(); });
}

hr_status* hr_promise_future(hr_promise* promise, hr_future** future) {
  return give(__func__, future, [&] { return get(promise).future(); });
}

hr_status* hr_promise_complete(hr_promise* promise, hr_status* failure) {
  return call(__func__, [&] {
    const Promise<void> producer = get(promise);
    failure == nullptr ? producer.set_value()
                       : producer.set_exception(std::make_exception_ptr(error_of(failure)));
  });
}

hr_status* hr_stop_token_create(hr_stop_token** token) {
  return give(__func__, token, [] {
    const std::stop_source source;
    return StopToken{source.get_token(), source};
  });
}

hr_status* hr_stop_token_request(hr_stop_token* token) {
  return call(__func__, [&] {
    std::stop_source source = get(token).source;
    if (!source.stop_possible()) refuse("an operation's own token can only be read");
    source.request_stop();
  });
}

hr_status* hr_stop_token_requested(hr_stop_token* token, int32_t* requested) {
  return give(__func__, requested, [&] { return get(token).token.stop_requested(); });
}
