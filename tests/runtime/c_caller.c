#include "tests/runtime/c_caller.h"

tegula_status callFromC(const char *path, const float *input, float *output, int64_t count) {
  tegula_module *module = NULL;
  tegula_session *session = NULL;
  size_t function = 0;
  tegula_tensor argument = {TEGULA_F32, 1, &count, input};
  tegula_buffer destination = {output, count * sizeof(float)};
  tegula_tensor result;

  tegula_status status = tegula_module_load_file(path, NULL, &module);
  if (status == TEGULA_OK)
    status = tegula_module_find_function(module, NULL, &function);
  if (status == TEGULA_OK)
    status = tegula_session_create(module, NULL, &session);
  if (status == TEGULA_OK)
    status = tegula_session_call(session, function, &argument, 1, &destination, &result, 1);

  tegula_session_destroy(session);
  tegula_module_destroy(module);
  return status;
}
