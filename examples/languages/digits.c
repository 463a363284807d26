// Classifies handwritten digits on an urgent stream, and hears of the result through a callback.
// Run it in the project's folder.

#include <headrace/headrace.h>
#include <stdio.h>
#include <stdlib.h>

static void check(hr_status* status) {
  if (status == NULL) return;
  fprintf(stderr, "%s: %s\n", hr_code_name(hr_status_code(status)), hr_status_message(status));
  exit(1);
}

// Runs on one of Headrace's threads. The results and the status are only borrowed.
static void on_completed(void* user, hr_results* results, hr_status* status) {
  if (status != NULL) return;  // The run's future reports it too.
  hr_tensor* tensor;
  void* data;
  size_t bytes;
  check(hr_results_find(results, "scores", &tensor));
  check(hr_tensor_data(tensor, &data, &bytes));
  const float* scores = data;
  int best = 0;
  for (int digit = 1; digit < 10; ++digit) {
    if (scores[digit] > scores[best]) best = digit;
  }
  *(int*)user = best;
  hr_release(tensor);
}

int main(void) {
  hr_context* context;
  hr_stream* urgent;
  hr_executable* model;
  hr_tensor* pixels;
  const hr_stream_options priority = {.struct_size = sizeof priority, .priority = -1};
  check(hr_context_create("cpu", NULL, &context));
  check(hr_stream_create(context, &priority, &urgent));
  check(hr_executable_load_onnx("demo/digits.onnx", context, NULL, NULL, &model));
  check(hr_tensor_load("demo/test_images.npy", &pixels));

  int digit = -1;
  hr_future* run;
  const hr_binding feed = {.name = "pixels", .tensor = pixels};
  const hr_run_options options = {
      .struct_size = sizeof options, .on_completed = on_completed, .user = &digit};
  check(hr_executable_run_async(model, urgent, &feed, 1, &options, &run));
  // The run is under way, and this thread is free. The future is ready after the callback.
  check(hr_future_wait(run, HR_FOREVER, NULL));
  printf("The first digit is a %d\n", digit);

  hr_release(run);
  hr_release(pixels);
  hr_release(model);
  hr_release(urgent);
  hr_release(context);
  return 0;
}
