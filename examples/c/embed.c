// Calls a module's function on the numbers of the command line, and prints its results.
//
//     embed model.tgm 1 2 3 4 5 6
//
// The function must take one f32 tensor, and give f32 tensors. The argument's first dimension may
// be dynamic.
#include <stdio.h>
#include <stdlib.h>
#include <tegula.h>

enum { kMostDimensions = 64 };

static void require(bool condition, const char *complaint) {
  if (!condition) {
    fprintf(stderr, "embed: %s\n", complaint);
    exit(TEGULA_BAD_INPUT);
  }
}

static void check(tegula_status status) {
  if (status != TEGULA_OK) {
    fprintf(stderr, "embed: %s\n", tegula_last_error());
    exit(status);
  }
}

static int64_t countElements(const int64_t *shape, int32_t rank) {
  int64_t count = 1;
  for (int32_t axis = 0; axis < rank; ++axis)
    count *= shape[axis];
  return count;
}

static float *parseNumbers(char **words, int count) {
  float *numbers = calloc(count, sizeof(float));
  require(numbers, "out of memory");
  for (int index = 0; index < count; ++index) {
    char *end;
    numbers[index] = strtof(words[index], &end);
    require(end != words[index] && *end == '\0', "expected numbers after the module");
  }
  return numbers;
}

/// The runtime trusts a shape to describe its data, so this checks that it does.
static void chooseShape(const tegula_parameter *argument, int64_t count, int64_t *shape) {
  for (int32_t axis = 0; axis < argument->rank; ++axis) {
    shape[axis] = argument->shape[axis];
    require(axis == 0 || shape[axis] > 0, "only the first dimension may be dynamic or empty");
  }
  if (argument->rank > 0 && shape[0] == TEGULA_DYNAMIC_SIZE)
    shape[0] = count / countElements(shape + 1, argument->rank - 1);
  require(countElements(shape, argument->rank) == count, "the numbers do not fill the argument");
}

static void print(const tegula_tensor *result) {
  require(result->element_type == TEGULA_F32, "expected results of f32");
  const float *elements = result->data;
  for (int64_t index = 0; index < countElements(result->shape, result->rank); ++index)
    printf(index == 0 ? "%g" : " %g", elements[index]);
  printf("\n");
}

int main(int argc, char **argv) {
  require(argc > 2, "usage: embed MODULE NUMBER...");

  tegula_module *module;
  tegula_session *session;
  size_t function;
  check(tegula_module_load_file(argv[1], NULL, &module));
  check(tegula_module_find_function(module, NULL, &function));
  check(tegula_session_create(module, NULL, &session));

  const tegula_signature *signature = tegula_module_signature(module, function);
  require(signature->argument_count == 1, "expected a function of one argument");
  int64_t shape[kMostDimensions];
  chooseShape(signature->arguments, argc - 2, shape);
  float *numbers = parseNumbers(argv + 2, argc - 2);
  tegula_tensor argument = {TEGULA_F32, signature->arguments->rank, shape, numbers};

  // With no destinations, the results lie in the session's memory until its next call.
  tegula_tensor *results = calloc(signature->result_count, sizeof(tegula_tensor));
  check(
      tegula_session_call(session, function, &argument, 1, NULL, results, signature->result_count));
  for (size_t index = 0; index < signature->result_count; ++index)
    print(&results[index]);

  free(results);
  free(numbers);
  tegula_session_destroy(session);
  tegula_module_destroy(module);
}
