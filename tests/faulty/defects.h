/* The conformance kit's own test: the CPU port with one defect, which `--port-option defect=NAME`
 * chooses. */
#ifndef LKS_TEST_DEFECTS_H
#define LKS_TEST_DEFECTS_H

#include <lockstep/port.h>

/* A launch when its stream gets there. A defect may change any of it. */
typedef struct call {
    lks_launch launch;
    lks_operand operands[LKS_MAX_OPERANDS];
    void *data[LKS_MAX_OPERANDS], *scratch;
    char first_name[128];
    bool after_update, in_weight_pass; /* where the engine was when it issued this */
} call;

typedef enum shows_in {
    BOTH,     /* exact and fast numerics */
    ROUNDING, /* exact numerics, and fast numerics must let it pass */
    EXACT,    /* it breaks a rule that only exact numerics has */
    FAST      /* only its fast kernel is wrong */
} shows_in;

typedef struct defect {
    const char *name;
    const char *section, *says; /* of the first failure */
    shows_in shows;
    lks_op op; /* whose launches go to `kernel` */
    void (*kernel)(call *c);
    lks_port_table calls; /* those that are set replace the port's */
    uint64_t features;    /* that the port declares, beside that of `op` */
    bool hangs;
    bool slow;  /* so only a long test has it */
    bool races; /* so which case meets it first is luck, and any failure may be the one that says */
    const char *filter; /* if set, the few cases of the section that a short test gives it */
} defect;

/* Each list ends with a defect that has no name. Those of the engine wrap what a right engine
 * issues, and must be found by whole runs alone. */
const defect *kernel_defects(void);
const defect *rounding_defects(void);
const defect *size_defects(void);
const defect *value_defects(void);
const defect *fused_defects(void);
const defect *local_defects(void);
const defect *expert_defects(void);
const defect *model_defects(void);
const defect *runtime_defects(void);
const defect *communication_defects(void);
const defect *memory_defects(void);
const defect *timing_defects(void);
const defect *soak_defects(void);
const defect *engine_defects(void);
const defect *mesh_defects(void);
const defect *history_defects(void);
const defect *shortcut_defects(void);
/* Those of all the lists in turn, and then NULL. */
const defect *defect_at(int index);

/* For defects. */
void run_right(call *c);
int64_t count_of(const call *c, int operand);
/* Element i of a dense operand. An LKS_I64 is fixed point. */
float get(const call *c, int operand, int64_t i);
void put(call *c, int operand, int64_t i, float value);
/* Runs the right kernel on a copy of an input, in which element i is change(c, i). */
void run_changed(call *c, int operand, float (*change)(const call *c, int64_t i));
/* Has the stream give the launch to `kernel`. */
lks_status queue_kernel(lks_stream *stream, const lks_launch *launch, void (*kernel)(call *c));
/* Has the stream give `change` the tensor, as operand 0, and `number`, as whole[0]. */
lks_status change_later(lks_stream *stream, const lks_operand *tensor, int64_t number,
                        void (*change)(call *c));
/* A change that zeroes the tensor. */
void spoil(call *c);
/* Whether this rank has issued an AdamW. */
bool has_updated(void);

#endif
