/* NUM-17. Whether a launch is well formed. The kernels rely on all that is checked here. */
#include "../kernels/operations.cuh"

#include <algorithm>
#include <cinttypes>
#include <cstring>
#include <iterator>

namespace lks::gpu
{
namespace
{

/* Each operand is an access, a type and a shape.
 *   access  < read, ~ read with any strides, > written, + accumulated into
 *   type    x f32 or bf16, ? the same or absent, f f32, i i32, g gradient or total, * any
 *   shape   a letter for each axis; = the first operand's; n as many elements as the first;
 *           . one element; w one total */
struct Signature {
    const char *name;
    bool takes_lengths;
    const char *operands[9];
};

constexpr Signature signatures[] = {
    {"fill", false, {">*="}},
    {"convert", false, {"~*=", ">*="}},
    {"add", false, {"~x=", "~x=", ">x="}},
    {"multiply", false, {"~x=", "~x=", ">x="}},
    {"accumulate", false, {"<*=", "+*="}},
    {"random_normal", false, {">fn"}},
    {"embedding", true, {"<iRT1", "<xVW", ">xRTW", "+i."}},
    {"embedding_grad_weight", true, {"<xRTW", "<iRT1", "+gVW", "+i."}},
    {"linear", false, {"<xRTK", "<xNK", "<?N", ">xRTN"}},
    {"linear_grad_input", false, {"<xRTN", "<xNK", ">xRTK"}},
    {"linear_grad_weight", true, {"<xRTN", "<xRTK", "+gNK", "+i."}},
    {"linear_grad_bias", true, {"<xRTN", "+gN", "+i."}},
    {"rmsnorm", false, {"<xRTW", "<xW", ">xRTW", ">fRT1"}},
    {"rmsnorm_grad_input", false, {"<xRTW", "<xRTW", "<fRT1", "<xW", ">xRTW"}},
    {"rmsnorm_grad_weight", true, {"<xRTW", "<xRTW", "<fRT1", "+gW", "+i."}},
    {"rotary", false, {"<xRTW", "<fTD", ">xRTW"}},
    {"attention", true, {"<xRTQ", "<xRTK", "<xRTK", ">xRTQ", ">fRTS"}},
    {"attention_grad",
     true,
     {"<xRTQ", "<xRTQ", "<xRTK", "<xRTK", "<xRTQ", "<fRTS", ">xRTQ", ">xRTK", ">xRTK"}},
    {"swiglu", false, {"<x=", "<x=", ">x="}},
    {"swiglu_grad", false, {"<x=", "<x=", "<x=", ">x=", ">x="}},
    {"cross_entropy", true, {"<xRTV", "<iRT1", ">fRT1", ">?RTV", "+i."}},
    {"sum", true, {"<fRT1", "+gw"}},
    {"sum_squares", false, {"<gn", "+gw"}},
    {"adamw", false, {"<gn", "+fn", "+fn", "+fn"}}};

/* The extent of each letter, or -1 until an operand gives it. */
class Extents
{
  public:
    Extents()
    {
        std::fill(std::begin(known), std::end(known), -1);
        known[0] = 1;
    }

    int64_t &operator[](char letter)
    {
        return known[letter - '1'];
    }

    int64_t largest() const
    {
        return *std::max_element(std::begin(known), std::end(known));
    }

  private:
    int64_t known['Z' - '1' + 1];
};

bool is_float(lks_type type)
{
    return type == LKS_F32 || type == LKS_BF16;
}

bool has_type(const lks_launch &launch, lks_type type, char wanted)
{
    if (wanted == 'x' || wanted == '?')
        return is_float(type);
    const bool fixed = wanted == 'g' && launch.profile == LKS_EXACT;
    return wanted == '*' || type == (wanted == 'i' ? LKS_I32 : fixed ? LKS_I64 : LKS_F32);
}

bool has_shape(const lks_launch &launch, const lks_operand &operand, const char *wanted,
               Extents &extents)
{
    const lks_operand &first = launch.operands[0];
    switch (*wanted) {
    case '=':
        return std::equal(operand.shape, operand.shape + operand.rank, first.shape,
                          first.shape + first.rank);
    case 'n':
        return elements(operand) == elements(first);
    case '.':
        return elements(operand) == 1;
    case 'w':
        return elements(operand) == (launch.profile == LKS_EXACT ? LKS_WIDE_WORDS : 1);
    default:
        bool fits = operand.rank == strlen(wanted);
        for (uint32_t axis = 0; fits && axis < operand.rank; axis++) {
            int64_t &extent = extents[wanted[axis]];
            extent = extent < 0 ? operand.shape[axis] : extent;
            fits = extent == operand.shape[axis];
        }
        return fits;
    }
}

/* What is wrong with the operand, or null. */
const char *fault_of(const lks_launch &launch, const lks_operand &operand, const char *wanted,
                     Extents &extents)
{
    if (wanted[1] == '?' && operand.type == LKS_NO_TYPE)
        return nullptr;
    check_form(operand);
    const lks_access access = *wanted == '>'   ? LKS_WRITE
                              : *wanted == '+' ? LKS_ACCUMULATE
                                               : LKS_READ;
    if (!has_type(launch, operand.type, wanted[1]))
        return "has the wrong type";
    if (operand.access != access)
        return "is marked with the wrong access";
    if (*wanted != '~' && !is_dense(operand))
        return "must be dense";
    return has_shape(launch, operand, wanted + 2, extents) ? nullptr : "has the wrong shape";
}

/* What the signatures cannot say. */
bool has_sound_parameters(const lks_launch &launch, Extents &of)
{
    const lks_type from = launch.operands[0].type;
    const lks_type to = launch.operands[launch.operand_count - 1].type;
    const int64_t whole = launch.scalars.whole[0];
    switch (launch.op) {
    case LKS_OP_FILL:
        return to == LKS_I32 ? whole == static_cast<int32_t>(whole)
                             : to != LKS_U8 || whole == static_cast<uint8_t>(whole);
    case LKS_OP_CONVERT:
        return from == to || (is_float(from) && is_float(to)) || (from == LKS_I64 && to == LKS_F32);
    case LKS_OP_ACCUMULATE:
        return from == to && (to == LKS_F32 || to == LKS_I64);
    case LKS_OP_ROTARY:
        return of['D'] > 0 && of['D'] % 2 == 0 && of['W'] % of['D'] == 0 &&
               (whole == 0 || whole == 1);
    case LKS_OP_ATTENTION:
    case LKS_OP_ATTENTION_GRAD:
        return std::min({whole, of['K'], of['Q']}) > 0 && of['K'] % whole == 0 &&
               of['Q'] % of['K'] == 0 && of['S'] == of['Q'] / whole * 2;
    case LKS_OP_EMBEDDING_GRAD_WEIGHT:
    case LKS_OP_LINEAR_GRAD_WEIGHT:
    case LKS_OP_LINEAR_GRAD_BIAS:
    case LKS_OP_RMSNORM_GRAD_WEIGHT:
        return whole >= 0;
    default:
        return true;
    }
}

} // namespace

bool check_launch(const lks_launch &launch)
{
    const size_t index = static_cast<size_t>(launch.op) - LKS_OP_FILL;
    if (index >= std::size(signatures) || static_cast<unsigned>(launch.profile) > LKS_FAST)
        fail(LKS_UNSUPPORTED, "operation %d in profile %d is unknown", launch.op, launch.profile);
    const auto &[name, takes_lengths, wanted] = signatures[index];
    const auto count = std::find(std::begin(wanted), std::end(wanted), nullptr) - wanted;
    if (!launch.operands || launch.operand_count != count)
        fail(LKS_BAD_INPUT, "%s takes %td operands", name, count);

    Extents of;
    for (uint32_t i = 0; i < launch.operand_count; i++) {
        const lks_operand &operand = launch.operands[i];
        if (const char *fault = fault_of(launch, operand, wanted[i], of))
            fail(LKS_BAD_INPUT, "%s: operand %u, %s, %s", name, i, name_of(operand), fault);
    }
    if (!has_sound_parameters(launch, of))
        fail(LKS_BAD_INPUT, "%s: its parameters, types and widths do not go together", name);
    for (int64_t row = 0; takes_lengths && launch.lengths && row < of['R']; row++) {
        if (launch.lengths[row] < 0 || launch.lengths[row] > of['T'])
            fail(LKS_BAD_INPUT, "%s: row %" PRId64 " has a length outside 0 to %" PRId64, name, row,
                 of['T']);
    }
    /* cuBLAS and grids count in 32 bits. In attention each head of a position counts as one. */
    constexpr int64_t most = int64_t{1} << 30;
    if (of.largest() > most || of['R'] * of['T'] > most / std::max<int64_t>(of['S'] / 2, 1))
        fail(LKS_UNSUPPORTED, "%s: the cuda port takes at most 2^30 positions or columns at once",
             name);
    return takes_lengths;
}

} // namespace lks::gpu
