/* lowbeam's C interface: it loads a .pt2 or an engine file, and runs it or generates with it. docs/command-and-c-api.md
 * is the guide.
 *
 * A function that can fail gives a status, and leaves a message for lowbeam_last_error. No exception leaves any.
 * Any threads may use an engine at once, except to free it. */
#ifndef LOWBEAM_H
#define LOWBEAM_H

/* NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming,cppcoreguidelines-*): this is C */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LOWBEAM_API __attribute__((visibility("default")))
#define LOWBEAM_MAX_RANK 16

typedef enum lowbeam_status {
  LOWBEAM_OK = 0,
  /* A bad file, argument or index; a lack of memory; or anything else that the message names. */
  LOWBEAM_ERROR = 1,
  /* Inputs of a dtype or a size that the model was not exported for. */
  LOWBEAM_MISMATCH = 2,
  LOWBEAM_INTERRUPTED = 3
} lowbeam_status;

/* A complex tensor is a real one with a last axis of 2. */
typedef enum lowbeam_dtype {
  LOWBEAM_BOOL = 0,
  LOWBEAM_UINT8 = 1,
  LOWBEAM_INT8 = 2,
  LOWBEAM_INT16 = 3,
  LOWBEAM_INT32 = 4,
  LOWBEAM_INT64 = 5,
  LOWBEAM_FLOAT16 = 6,
  LOWBEAM_BFLOAT16 = 7,
  LOWBEAM_FLOAT32 = 8,
  LOWBEAM_FLOAT64 = 9,
  LOWBEAM_UINT16 = 10,
  LOWBEAM_UINT32 = 11,
  LOWBEAM_UINT64 = 12,
  LOWBEAM_FLOAT8_E4M3FN = 13,
  LOWBEAM_FLOAT8_E5M2 = 14
} lowbeam_dtype;

/* An array in host memory. Start from all zeros. */
typedef struct lowbeam_tensor {
  /* Aligned to the size of an element. */
  void* data;
  /* A lowbeam_dtype. */
  int32_t dtype;
  int32_t rank;
  int64_t shape[LOWBEAM_MAX_RANK];
  /* For an input: `rank` steps in elements, none negative; or null if it is dense and row-major, as outputs are. */
  const int64_t* strides;
  /* For an output that goes into the caller's memory: how many bytes `data` has room for. */
  size_t capacity;
  /* Not null while `data` is lowbeam's memory, which lowbeam_release gives back. */
  void* owner;
} lowbeam_tensor;

/* An input or an output of a model. The strings last as long as the engine. */
typedef struct lowbeam_port {
  /* An output's is "output_0", "output_1", and so on. */
  const char* name;
  /* Such as "float32[batch, 768]". */
  const char* type;
  /* A lowbeam_dtype. */
  int32_t dtype;
  int32_t rank;
  /* -1 where the size varies. */
  int64_t shape[LOWBEAM_MAX_RANK];
  /* Whether the model writes to this input. */
  int32_t is_written;
  /* The model's own name for an output, such as "logits". Where it has none, and for an input, this equals `name`. */
  const char* model_name;
} lowbeam_port;

/* Zero is the default of each field but the first: `lowbeam_options options = {.size = sizeof options};`. */
typedef struct lowbeam_options {
  /* sizeof(lowbeam_options), by which a later release knows which fields the caller has. */
  size_t size;
  /* "cpu", "cuda" or "cuda:N". */
  const char* device;
  /* In place of the model's own: a checkpoint, an index of shards, or their folder. */
  const char* weights;
  /* In bytes. Weights then stay in their files, and are packed as they are used. */
  int64_t memory_limit;
  /* By default, one for each processor that the process may use. */
  int32_t threads;
  /* On a GPU, whether float32 matmuls may round their operands to TF32. */
  int32_t allows_tf32;
  /* Whether a checkpoint, here or in lowbeam_update_weights, may lack weights, which then keep their values. */
  int32_t partial_weights;
  /* Whether lowbeam_save stores the values of the model's example, and not only its shapes. */
  int32_t keep_example;
  /* Any option of docs/options.md, as strings such as "quantize=int8", followed by a null pointer. A flag is "true" or
   * "false", and an option that is a list takes one string for each item. They are applied after the fields above. */
  const char* const* settings;
} lowbeam_options;

/* A compiled model, and the state of the buffers that it writes to. */
typedef struct lowbeam_engine lowbeam_engine;

LOWBEAM_API const char* lowbeam_version(void);
/* The message of this thread's last failure. It lasts until the next. */
LOWBEAM_API const char* lowbeam_last_error(void);

/* `options` may be null. After a failure `*engine` is null. */
LOWBEAM_API lowbeam_status lowbeam_load(const char* path, const lowbeam_options* options, lowbeam_engine** engine);
/* Another engine, which shares this one's weights and threads, and has fresh state of its own. */
LOWBEAM_API lowbeam_status lowbeam_new_session(const lowbeam_engine* engine, lowbeam_engine** session);
/* Its sessions and outputs stay valid. Null is ignored. */
LOWBEAM_API void lowbeam_free(lowbeam_engine* engine);

LOWBEAM_API size_t lowbeam_input_count(const lowbeam_engine* engine);
LOWBEAM_API size_t lowbeam_output_count(const lowbeam_engine* engine);
/* Null past the last. */
LOWBEAM_API const lowbeam_port* lowbeam_input(const lowbeam_engine* engine, size_t index);
LOWBEAM_API const lowbeam_port* lowbeam_output(const lowbeam_engine* engine, size_t index);
/* Each finds the index of the port that has this `name` or `model_name`. If none has, the error lists the names. */
LOWBEAM_API lowbeam_status lowbeam_find_input(const lowbeam_engine* engine, const char* name, size_t* index);
LOWBEAM_API lowbeam_status lowbeam_find_output(const lowbeam_engine* engine, const char* name, size_t* index);

/* Runs the model, and sets each output's dtype, rank and shape.
 *
 * An output whose `data` is null gets memory of lowbeam's, to be released. Any other is written to `data`, which must
 * have the `capacity` for it and overlap no other tensor. After a failure there is nothing to release. */
LOWBEAM_API lowbeam_status lowbeam_run(lowbeam_engine* engine, const lowbeam_tensor* inputs, size_t input_count,
                                       lowbeam_tensor* outputs, size_t output_count);
/* Sets each output's dtype, rank and shape as lowbeam_run would, without reading or running anything: the inputs need
 * no `data`. A size that depends on the data is -1. */
LOWBEAM_API lowbeam_status lowbeam_infer_shapes(const lowbeam_engine* engine, const lowbeam_tensor* inputs,
                                                size_t input_count, lowbeam_tensor* outputs, size_t output_count);
/* How many bytes it takes if dense; -1 if its dtype or shape is invalid, or not known. */
LOWBEAM_API int64_t lowbeam_size_in_bytes(const lowbeam_tensor* tensor);
/* Gives lowbeam's memory back, and clears `data`. It does nothing to a tensor in the caller's memory. */
LOWBEAM_API void lowbeam_release(lowbeam_tensor* tensor);

/* Makes the calls that are under way on this engine end soon, with LOWBEAM_INTERRUPTED. Those of its other sessions go
 * on. A signal handler may call it. */
LOWBEAM_API void lowbeam_interrupt(lowbeam_engine* engine);
/* Sets the buffers that the model writes to back to what they were at export. */
LOWBEAM_API lowbeam_status lowbeam_reset_state(lowbeam_engine* engine);
/* Replaces the weights by a checkpoint's, for all sessions. If one is missing or does not fit, none is replaced. */
LOWBEAM_API lowbeam_status lowbeam_update_weights(lowbeam_engine* engine, const char* path);
/* Writes an engine file. It may replace the one that was loaded, but no other file that the engine was made from. */
LOWBEAM_API lowbeam_status lowbeam_save(const lowbeam_engine* engine, const char* path);

/* A language model with a paged cache, from a file that `lowbeam compile NAME` or Generator.save wrote. */
typedef struct lowbeam_generator lowbeam_generator;

typedef enum lowbeam_finish_reason {
  LOWBEAM_NOT_FINISHED = 0,
  LOWBEAM_FINISHED_AT_STOP_TOKEN = 1,
  LOWBEAM_FINISHED_AT_LENGTH = 2
} lowbeam_finish_reason;

typedef struct lowbeam_scored_token {
  int64_t id;
  float logprob;
} lowbeam_scored_token;

/* A generated token. It lasts until the callback returns. */
typedef struct lowbeam_token {
  int64_t id;
  /* This and `likeliest` are set only under the setting "logprobs=N". */
  float logprob;
  /* A lowbeam_finish_reason. */
  int32_t finish_reason;
  const lowbeam_scored_token* likeliest;
  size_t likeliest_count;
} lowbeam_token;

/* Returns 0 to go on, and anything else to end the request. It may use the generator, but not free it. */
typedef int (*lowbeam_token_callback)(void* context, const lowbeam_token* token);

/* `options` may be null. After a failure `*generator` is null. */
LOWBEAM_API lowbeam_status lowbeam_load_generator(const char* path, const lowbeam_options* options,
                                                  lowbeam_generator** generator);
/* Null is ignored. */
LOWBEAM_API void lowbeam_free_generator(lowbeam_generator* generator);
LOWBEAM_API int64_t lowbeam_context_length(const lowbeam_generator* generator);
LOWBEAM_API int64_t lowbeam_vocabulary_size(const lowbeam_generator* generator);

/* Continues a prompt, and calls `callback` on this thread with each new token. Calls from several threads are batched.
 *
 * `settings` may be null, or has options of docs/generation.md, each with its value as JSON, and then a null pointer:
 * {"do_sample=true", "top_p=0.9", "eos_token_id=[0, 2]", NULL}. The model's defaults fill in for the others. */
LOWBEAM_API lowbeam_status lowbeam_generate(lowbeam_generator* generator, const int64_t* tokens, size_t count,
                                            const char* const* settings, lowbeam_token_callback callback,
                                            void* context);
/* Writes `count - 1` numbers: the log-probability of each token after the first. */
LOWBEAM_API lowbeam_status lowbeam_score(lowbeam_generator* generator, const int64_t* tokens, size_t count,
                                         float* logprobs);
/* As lowbeam_interrupt. */
LOWBEAM_API void lowbeam_interrupt_generator(lowbeam_generator* generator);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming,cppcoreguidelines-*) */

#endif
