/* A model: a tree of named modules with parameters, and the order in which its units run.
 *
 * A model has shapes and no storage. Building keeps the first error, which lks_model_finish
 * returns, so the calls between need no checks and accept the NULL that a failed one gave. A
 * finished model is immutable, and ranks share it. */
#ifndef LOCKSTEP_MODEL_H
#define LOCKSTEP_MODEL_H

#include <lockstep/port.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct lks_model lks_model;
typedef struct lks_module lks_module;
typedef struct lks_parameter lks_parameter;
typedef struct lks_recorder lks_recorder;

typedef struct lks_shape {
    uint32_t rank;
    int64_t extent[LKS_MAX_RANK];
} lks_shape;

/* A symbolic tensor of one recording. The id 0 is no tensor. */
typedef struct lks_tensor {
    uint32_t id;
} lks_tensor;

#define LKS_MAX_TENSORS 8

/* What a module takes and gives. */
typedef struct lks_tensors {
    uint32_t count;
    lks_tensor at[LKS_MAX_TENSORS];
} lks_tensors;

/* Records the module's work with the functions of record.h and functions.h. It runs nothing, may be
 * called any number of times from any thread, and must change nothing but the recorder. */
typedef lks_tensors (*lks_forward)(lks_recorder *recorder, const void *state, lks_tensors inputs);

/* An element starts as `mean`, or as a normal deviate of the given spread if that is not 0. Only
 * one of the two may be set. */
typedef struct lks_initial {
    float mean, deviation;
} lks_initial;

LKS_API lks_status lks_model_create(lks_model **model, lks_error *error);
LKS_API lks_status lks_model_finish(lks_model *model, lks_error *error);
LKS_API void lks_model_free(lks_model *model);

/* A child of `parent`, or of the root if that is NULL. Its full name joins the names with dots. */
LKS_API lks_module *lks_module_add(lks_model *model, const lks_module *parent, const char *name);
/* Gives the module its behaviour. The model keeps a copy of `state`. */
LKS_API void lks_module_define(lks_model *model, lks_module *module, lks_forward forward,
                               const void *state, size_t state_bytes);
LKS_API const lks_parameter *lks_parameter_add(lks_model *model, const lks_module *module,
                                               const char *name, lks_shape shape,
                                               lks_initial initial);
/* Gives an existing parameter a second name, in `module`. It is stored and trained once. */
LKS_API const lks_parameter *lks_parameter_tie(lks_model *model, const lks_module *module,
                                               const char *name, const lks_parameter *parameter);

/* The model runs its units in turn, each on the outputs of the one before, and the first on none.
 * Stages share out the blocks. Other units stay with the block before them, except that those
 * ahead of all blocks go to the first stage, and those behind all blocks to the last. */
typedef enum lks_unit_kind { LKS_UNIT_PLAIN = 0, LKS_UNIT_BLOCK = 1 } lks_unit_kind;

LKS_API void lks_model_append(lks_model *model, const lks_module *module, lks_unit_kind kind);

/* A declared output. An extent of -1 matches any. */
typedef struct lks_declared {
    lks_type type;
    lks_shape shape;
} lks_declared;

/* Optional: every recording checks the module's outputs against these. */
LKS_API void lks_module_declare(lks_model *model, lks_module *module, const lks_declared *outputs,
                                uint32_t count);

/* A finished model lists its parameters in byte order of name, tied ones once. */
LKS_API size_t lks_model_parameter_count(const lks_model *model);
LKS_API const lks_parameter *lks_model_parameter(const lks_model *model, size_t index);
/* By any of its names; NULL if there is none. */
LKS_API const lks_parameter *lks_model_find(const lks_model *model, const char *name);
LKS_API int32_t lks_model_block_count(const lks_model *model);

/* Name 0 is the parameter's own, and later ones come from ties; NULL past the last. */
LKS_API const char *lks_parameter_name(const lks_parameter *parameter, size_t which);
LKS_API lks_shape lks_parameter_shape(const lks_parameter *parameter);
LKS_API int64_t lks_parameter_elements(const lks_parameter *parameter);

#ifdef __cplusplus
}
#endif
#endif
