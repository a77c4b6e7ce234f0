// Continues a prompt with a language model that `save_pretrained` has written, and prints each
// likeliest token. Tokens are numbers here: a tokenizer is not part of the module.
//
//     generate saved/model.tgm COUNT TOKEN...
//
// docs/language-models.md describes the module's functions.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tegula.h>

enum { kCacheRank = 4 };

typedef struct Model {
  tegula_module *module;
  tegula_session *session;
  size_t prefill, decode;
  int64_t maxLength, chunkLength;
  /// The results are the logits and then the cache, whose arrays are the last arguments too.
  size_t resultCount;
  tegula_tensor *cache, *arguments, *results;
  tegula_buffer *destinations;
  bool takesExtent;
  int64_t *tokens, *positions;
  bool *mask;
} Model;

static void require(bool condition, const char *complaint) {
  if (!condition) {
    fprintf(stderr, "generate: %s\n", complaint);
    exit(TEGULA_BAD_INPUT);
  }
}

static void check(tegula_status status) {
  if (status != TEGULA_OK) {
    fprintf(stderr, "generate: %s\n", tegula_last_error());
    exit(status);
  }
}

static void *zeros(size_t count, size_t sizeBytes) {
  void *memory = calloc(count, sizeBytes);
  require(memory, "out of memory");
  return memory;
}

static int64_t parseNumber(const char *word) {
  char *end;
  int64_t number = strtoll(word, &end, 10);
  require(end != word && *end == '\0' && number >= 0, "expected whole numbers after the module");
  return number;
}

/// The metadata is JSON, and has its own numbers before those of the configs.
static int64_t setting(const Model *model, const char *key) {
  const char *found = strstr(tegula_module_metadata(model->module), key);
  require(found, "expected a module of tegula.transformers");
  return strtoll(found + strlen(key), NULL, 10);
}

/// Each array of the cache is its own result's destination, so it is updated where it lies.
static void allocateCache(Model *model) {
  const tegula_signature *decode = tegula_module_signature(model->module, model->decode);
  model->resultCount = decode->result_count;
  model->takesExtent = strcmp(decode->arguments[3].name, "extent") == 0;
  model->cache = zeros(decode->result_count, sizeof(tegula_tensor));
  model->results = zeros(decode->result_count, sizeof(tegula_tensor));
  model->destinations = zeros(decode->result_count, sizeof(tegula_buffer));
  model->arguments = zeros(decode->argument_count + 1, sizeof(tegula_tensor));

  for (size_t index = 1; index < decode->result_count; ++index) {
    const tegula_parameter *array = &decode->results[index];
    size_t sizeBytes = tegula_element_size(array->element_type);
    for (int axis = 0; axis < kCacheRank; ++axis)
      sizeBytes *= array->shape[axis];
    void *data = zeros(sizeBytes, 1);
    model->destinations[index] = (tegula_buffer){data, sizeBytes};
    model->cache[index] = (tegula_tensor){array->element_type, kCacheRank, array->shape, data};
  }
}

static Model load(const char *path) {
  Model model = {0};
  check(tegula_module_load_file(path, NULL, &model.module));
  model.maxLength = setting(&model, "\"max_length\":");
  model.chunkLength = setting(&model, "\"chunk_length\":");
  check(tegula_module_find_function(model.module, "prefill", &model.prefill));
  check(tegula_module_find_function(model.module, "decode", &model.decode));
  require(tegula_module_function_count(model.module) == 2, "expected a model with no encoder");
  check(tegula_session_create(model.module, NULL, &model.session));
  allocateCache(&model);

  model.tokens = zeros(model.maxLength, sizeof(int64_t));
  model.positions = zeros(model.maxLength, sizeof(int64_t));
  model.mask = zeros(model.maxLength, sizeof(bool));
  for (int64_t place = 0; place < model.maxLength; ++place) {
    model.positions[place] = place;
    model.mask[place] = true;
  }
  return model;
}

static void release(Model *model) {
  for (size_t index = 1; index < model->resultCount; ++index)
    free(model->destinations[index].data);
  free(model->cache);
  free(model->results);
  free(model->destinations);
  free(model->arguments);
  free(model->tokens);
  free(model->positions);
  free(model->mask);
  tegula_session_destroy(model->session);
  tegula_module_destroy(model->module);
}

/// Reads the tokens from `start` to `stop`, of a text of `length`. Gives the likeliest next one.
static int64_t readTokens(Model *model, int64_t start, int64_t stop, int64_t length) {
  const int64_t newShape[] = {1, stop - start}, maskShape[] = {1, stop}, one = 1;
  const int64_t last = stop - start - 1;
  tegula_tensor *next = model->arguments;
  *next++ = (tegula_tensor){TEGULA_I64, 2, newShape, model->tokens + start};
  *next++ = (tegula_tensor){TEGULA_I64, 2, newShape, model->positions + start};
  *next++ = (tegula_tensor){TEGULA_I1, 2, maskShape, model->mask};
  if (last > 0)
    *next++ = (tegula_tensor){TEGULA_I64, 1, &one, &last};
  if (model->takesExtent)
    *next++ = (tegula_tensor){TEGULA_I64, 0, NULL, &length};
  for (size_t index = 1; index < model->resultCount; ++index)
    *next++ = model->cache[index];

  check(tegula_session_call(model->session, last > 0 ? model->prefill : model->decode,
                            model->arguments, next - model->arguments, model->destinations,
                            model->results, model->resultCount));

  const float *logits = model->results[0].data;
  int64_t best = 0;
  for (int64_t token = 1; token < model->results[0].shape[2]; ++token)
    best = logits[token] > logits[best] ? token : best;
  return best;
}

int main(int argc, char **argv) {
  require(argc > 3, "usage: generate MODULE COUNT TOKEN...");
  Model model = load(argv[1]);
  int64_t count = parseNumber(argv[2]), length = argc - 3;
  require(count <= model.maxLength - length, "the prompt and the answer pass max_length");
  for (int64_t place = 0; place < length; ++place)
    model.tokens[place] = parseNumber(argv[3 + place]);

  for (int64_t known = 0; count > 0; --count) {
    int64_t token = 0;
    while (known < length) {
      int64_t stop = length - known > model.chunkLength ? known + model.chunkLength : length;
      token = readTokens(&model, known, stop, length);
      known = stop;
    }
    model.tokens[length++] = token;
    printf(count > 1 ? "%lld " : "%lld\n", (long long)token);
    fflush(stdout);
  }
  release(&model);
}
