/* Training runs with some sizes of a real job (CNF-62). A port may fuse neighbouring launches, keep
 * what one launch found for another, or spare itself zeros and unchanged data, and do so only where
 * it pays. Only a whole run has those neighbours, tables, routings and gradients. */
#include "pairwise.h"

/* clang-format off */
#define SHAPE(layers, hidden, inner, heads, key_heads, size)                                       \
    "'num_hidden_layers':" #layers ",'hidden_size':" #hidden ",'intermediate_size':" #inner ","    \
    "'num_attention_heads':" #heads ",'num_key_value_heads':" #key_heads ",'head_dim':" #size ","  \
    "'initializer_range':0.02,'max_position_embeddings':8192,'rope_parameters':{'rope_theta':1e6}"
#define MIXTURE(experts, chosen, inner)                                                            \
    ",'model_type':'qwen3_moe','num_local_experts':" #experts ",'num_experts_per_tok':" #chosen    \
    ",'moe_intermediate_size':" #inner
#define BATCH(steps, rows, positions) "'steps':" #steps ",'rows':" #rows ",'positions':" #positions
#define BF16 "'dtype':'bf16',"
#define PACKED "'packed':true,'features':['local_attention'],"
#define MIXED "'features':['head_norm','experts'],"
#define PACKED_MIXTURE "'packed':true,'features':['local_attention','head_norm','experts'],"

static const struct {
    const char *name, *fields;
    unsigned profiles;
    int64_t cost; /* in thousand millions */
} runs[] = {
    /* Weights of 2^20 elements and a router, which the update rewrites after many launches. */
    {"updated", "{" BATCH(3, 1, 9) ",'config':{" SHAPE(1, 1024, 1088, 2, 1, 64) "}}", EXACT | FAST, 1},
    {"updated-bf16", "{" BF16 BATCH(3, 2, 9) ",'config':{" SHAPE(1, 1024, 1088, 2, 1, 64) ",'attention_bias':true},"
     "'layout':{'microbatches':2}}", EXACT | FAST, 1},
    {"updated-mixture", "{" MIXED BATCH(2, 9, 4) ",'config':{" SHAPE(1, 1024, 64, 2, 1, 128) MIXTURE(4, 2, 64) "},"
     "'layout':{'microbatches':9}}", EXACT | FAST, 1},
    {"updated-mixture-bf16", "{" BF16 MIXED BATCH(2, 9, 4) ",'config':{" SHAPE(1, 1024, 64, 2, 1, 128) MIXTURE(4, 2, 64) "},"
     "'layout':{'microbatches':9}}", EXACT | FAST, 1},
    /* The same, within a group that one gather or upload replaces. */
    {"updated-sharded", "{" BF16 BATCH(2, 2, 9) ",'config':{" SHAPE(4, 1024, 1088, 2, 1, 64) "},"
     "'layout':{'dp':2,'reshard':'yes'}}", EXACT | FAST, 4},
    {"updated-gathered_once", "{" BF16 BATCH(3, 2, 9) ",'config':{" SHAPE(1, 1024, 1088, 2, 1, 64) "},"
     "'layout':{'dp':2,'reshard':'no'}}", EXACT | FAST, 2},
    {"updated-offloaded", "{" BF16 BATCH(2, 1, 9) ",'config':{" SHAPE(4, 1024, 1088, 2, 1, 64) "},"
     "'layout':{'offload':{'level':'block'}}}", EXACT, 2},
    /* Weights of 2^22 elements, gathered again and again into other places. */
    {"sharded_layers", "{" BF16 BATCH(1, 2, 264) ",'config':{" SHAPE(2, 1024, 4096, 2, 1, 64) "},"
     "'layout':{'dp':2,'reshard':'yes'}}", EXACT, 50},
    /* Operands of over 2^20 and 2^21 elements in every launch of a layer. */
    {"layer", "{" BF16 BATCH(1, 2, 1056) ",'config':{" SHAPE(1, 1024, 1024, 8, 2, 128) "}}", EXACT | FAST, 50},
    /* Other microbatches' launches between a forward pass and its backward. */
    {"long_rows", "{" BF16 BATCH(1, 4, 2100) ",'ragged':true,'config':{" SHAPE(2, 64, 128, 1, 1, 64) "},"
     "'layout':{'schedule':'1F1B','pp':2,'microbatches':4}}", EXACT | FAST, 10},
    {"packed_rows", "{" BF16 PACKED BATCH(1, 2, 4096) ",'config':{" SHAPE(1, 512, 64, 1, 1, 128) "},"
     "'layout':{'microbatches':2}}", EXACT | FAST, 20},
    {"packed_mixture", "{" BF16 PACKED_MIXTURE BATCH(1, 4, 1100) ",'config':{" SHAPE(1, 512, 64, 1, 1, 64)
     MIXTURE(8, 2, 128) "},'layout':{'dp':2,'ep':2,'microbatches':2}}", EXACT | FAST, 10},
    /* A router among the weights that a gather replaces; gradients that replicas sum after the shards
     * have; and messages in flight beside large products. */
    {"gathered_router", "{" BF16 MIXED BATCH(2, 2, 520) ",'config':{" SHAPE(2, 1024, 8, 1, 1, 64) MIXTURE(32, 1, 1) "},"
     "'layout':{'dp':2}}", EXACT, 5},
    {"replicas", "{" BF16 BATCH(1, 4, 3) ",'config':{" SHAPE(1, 1024, 704, 1, 1, 8) "},"
     "'optimizer':{'clip':0.1},'layout':{'replicas':2,'dp':2}}", FAST, 2},
    {"overlapped", "{" BF16 BATCH(1, 2, 1024) ",'repeat':true,'config':{" SHAPE(3, 512, 512, 1, 1, 8) "},"
     "'layout':{'dp':2}}", FAST, 20},
    {"overlapped-wide", "{" BF16 BATCH(1, 2, 1056) ",'config':{" SHAPE(3, 1024, 1024, 1, 1, 8) "},"
     "'layout':{'dp':2}}", EXACT, 60},
    /* Results of 2^22 and 2^25 elements that the next launch reads, in rows so short that they are cheap.
     * The tolerance of a fast bf16 run would hide one wrong tile. */
    {"wide_activations", "{" BF16 BATCH(1, 64, 65) ",'config':{" SHAPE(1, 1024, 16, 1, 1, 8) "}}", EXACT | FAST, 3},
    {"wide_inner", "{" BATCH(1, 64, 65) ",'config':{" SHAPE(1, 32, 4096, 1, 1, 8) "}}", EXACT | FAST, 6},
    {"wide_inner-bf16", "{" BF16 BATCH(1, 64, 65) ",'config':{" SHAPE(1, 32, 4096, 1, 1, 8) "}}", FAST, 6},
    /* A gradient of 64 MiB that only the embedding writes, and a vocabulary beyond 2^16. */
    {"vocabulary", "{" BF16 BATCH(2, 1, 9) ",'config':{" SHAPE(1, 128, 64, 1, 1, 64) ",'vocab_size':66000}}", EXACT, 5},
    /* Few rows of a large embedding get a gradient, and the others never change. */
    {"sparse", "{" BF16 BATCH(2, 2, 150) ",'config':{" SHAPE(1, 256, 64, 1, 1, 64) ",'vocab_size':20000},"
     "'layout':{'dp':2}}", EXACT | FAST, 10},
    {"sparse-large", "{" BF16 BATCH(1, 2, 9) ",'config':{" SHAPE(1, 256, 64, 1, 1, 64) ",'vocab_size':33000},"
     "'layout':{'dp':2}}", EXACT, 10},
    {"sparse-offloaded", "{" BF16 BATCH(2, 2, 33) ",'config':{" SHAPE(1, 256, 64, 1, 1, 64) ",'vocab_size':20000},"
     "'layout':{'replicas':2,'offload':{'level':'block'}}}", EXACT, 3},
    {"sparse-decayed", "{" BF16 BATCH(2, 4, 17) ",'config':{" SHAPE(1, 256, 64, 1, 1, 64) ",'vocab_size':20000},"
     "'optimizer':{'weight_decay':0.1,'clip':0.1},'layout':{'replicas':2,'dp':2}}", EXACT, 3}};
/* clang-format on */

void make_real_training_cases(generator *g)
{
    begin_section(g, "training/real_sizes");
    for (size_t i = 0; i < LKS_COUNT(runs); i++) {
        json_t *description = plain_run(1);
        merge(description, runs[i].fields);
        count_ranks(description);
        extend(description, "{'since':'1.1','cost':%" PRId64 "}", runs[i].cost * 1000000000);
        add_case(g, description, runs[i].profiles, "TRN-1 TRN-10 CNF-62", "%s", runs[i].name);
    }
}
