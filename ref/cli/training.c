#include "training.h"

#include <inttypes.h>
#include <string.h>

static bool contains_all(lks_globs outer, lks_globs inner)
{
    for (size_t i = 0; i < inner.count; i++) {
        size_t j = 0;
        while (j < outer.count && strcmp(outer.patterns[j], inner.patterns[i]) != 0)
            j++;
        if (j == outer.count)
            return false;
    }
    return true;
}

static lks_value_text whole_text(int64_t value)
{
    lks_value_text shown;
    (void)snprintf(shown.text, sizeof shown.text, "%" PRId64, value);
    return shown;
}

static lks_value_text joined_text(lks_globs words)
{
    lks_value_text shown = {"no such flag"};
    for (size_t i = 0, used = 0; i < words.count; i++, used = strlen(shown.text))
        (void)snprintf(shown.text + used, sizeof shown.text - used, "%s%.80s", i ? "," : "",
                       words.patterns[i]);
    return shown;
}

static int refuse_contradictions(const lks_options *options, const lks_training *asked,
                                 const lks_training *saved)
{
    static const lks_value_text decays[] = {{"none"}, {"linear"}, {"cosine"}};
    static const lks_value_text profiles[] = {{"exact"}, {"fast"}}, types[] = {{"f32"}, {"bf16"}};
    const lks_value_text beta1 = lks_real_text(saved->beta1), beta2 = lks_real_text(saved->beta2);
    const struct {
        const char *flag;
        bool same;
        lks_value_text saved;
    } settings[] = {
        {"seed", asked->seed == saved->seed, whole_text(saved->seed)},
        {"batch", asked->batch == saved->batch, whole_text(saved->batch)},
        {"seq-len", asked->positions == saved->positions, whole_text(saved->positions)},
        {"lr", asked->lr == saved->lr, lks_real_text(saved->lr)},
        {"betas", asked->beta1 == saved->beta1 && asked->beta2 == saved->beta2,
         joined_text((lks_globs){(const char *[]){beta1.text, beta2.text}, 2})},
        {"eps", asked->eps == saved->eps, lks_real_text(saved->eps)},
        {"weight-decay", asked->weight_decay == saved->weight_decay,
         lks_real_text(saved->weight_decay)},
        {"clip", asked->clip == saved->clip, lks_real_text(saved->clip)},
        {"warmup", asked->warmup == saved->warmup, whole_text(saved->warmup)},
        {"lr-decay", asked->decay == saved->decay, decays[saved->decay]},
        {"decay-steps", saved->decay == LKS_DECAY_NONE || asked->decay_steps == saved->decay_steps,
         whole_text(saved->decay_steps)},
        {"numerics", asked->profile == saved->profile, profiles[saved->profile]},
        {"dtype", asked->compute_type == saved->compute_type,
         types[saved->compute_type == LKS_BF16]},
        {"freeze",
         contains_all(asked->frozen, saved->frozen) && contains_all(saved->frozen, asked->frozen),
         joined_text(saved->frozen)}};
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        if (!settings[i].same && lks_flag_given(&options->arguments, settings[i].flag))
            return lks_complain(LKS_EXIT_BAD_INPUT,
                                "--%s contradicts the run in %s, which had %s; leave the flag out, "
                                "or start a new run from those weights with --model",
                                settings[i].flag, options->resume, settings[i].saved.text);
    }
    return LKS_EXIT_OK;
}

static int resume_training(lks_setup *setup, const lks_training *saved)
{
    const lks_options *options = &setup->options;
    lks_training *run = &setup->training;
    LKS_OR_EXIT(refuse_contradictions(options, run, saved));
    *run = *saved;
    if (options->data || options->command == LKS_PLAN)
        run->data_path = options->data;
    if (options->steps >= 0)
        run->steps = options->steps;
    if (run->steps < run->step)
        return lks_complain(LKS_EXIT_BAD_INPUT,
                            "%s is at step %" PRId64 ", past --steps %" PRId64
                            ", which is the step to stop at",
                            options->resume, run->step, run->steps);
    if (run->steps == run->step)
        lks_setup_note(setup, "%s is at step %" PRId64 " already; raise --steps to go on",
                       options->resume, run->step);
    else if (run->decay != LKS_DECAY_NONE && run->steps > run->decay_steps)
        lks_setup_note(setup, "warning: this run's learning rate ends its decay at step %" PRId64,
                       run->decay_steps);
    /* The checkpoint is closed once it is loaded, and its strings go with it. */
    return lks_patterns_split(&setup->patterns, saved->frozen.patterns, saved->frozen.count,
                              &run->frozen);
}

/* An evaluation continues nothing, so the checkpoint only gives it defaults. */
static void evaluate_as_trained(const lks_arguments *arguments, const lks_training *saved,
                                lks_training *run)
{
    if (!lks_flag_given(arguments, "batch"))
        run->batch = saved->batch;
    if (!lks_flag_given(arguments, "seq-len"))
        run->positions = saved->positions;
    if (!lks_flag_given(arguments, "numerics"))
        run->profile = saved->profile;
    if (!lks_flag_given(arguments, "dtype"))
        run->compute_type = saved->compute_type;
}

int lks_training_from_flags(lks_setup *setup)
{
    const lks_options *options = &setup->options;
    setup->training =
        (lks_training){.size = sizeof(lks_training),
                       .steps = options->steps,
                       .seed = options->seed,
                       .batch = options->batch,
                       .positions = options->seq_len,
                       .lr = options->lr,
                       .beta1 = options->betas.at[0],
                       .beta2 = options->betas.at[1],
                       .eps = options->eps,
                       .weight_decay = options->weight_decay,
                       .clip = options->clip,
                       .warmup = options->warmup,
                       .decay_steps = options->decay_steps ? options->decay_steps : options->steps,
                       .decay = (lks_decay)options->lr_decay,
                       .profile = (lks_profile)options->numerics,
                       .compute_type = options->dtype ? LKS_BF16 : LKS_F32,
                       .data_path = options->data};
    LKS_OR_EXIT(lks_patterns_split(&setup->patterns, options->freeze.at, options->freeze.count,
                                   &setup->training.frozen));
    const lks_training *saved = lks_checkpoint_training(setup->checkpoint);
    if (saved && !options->evaluates)
        return resume_training(setup, saved);
    if (saved)
        evaluate_as_trained(&options->arguments, saved, &setup->training);
    return LKS_EXIT_OK;
}

int lks_training_on_data(lks_setup *setup)
{
    const lks_options *options = &setup->options;
    lks_training *run = &setup->training;
    const char *digest = lks_dataset_digest(setup->dataset);
    if (run->data_digest && strcmp(run->data_digest, digest) != 0)
        return lks_complain(LKS_EXIT_BAD_INPUT,
                            "%s is not the data that the run in %s was reading; give that with "
                            "--data, or start a new run from those weights with --model",
                            run->data_path, options->resume);
    run->data_digest = digest;
    (void)snprintf(setup->data_path, sizeof setup->data_path, "%s", run->data_path);
    run->data_path = setup->data_path;
    const int64_t pass = (lks_dataset_sequences(setup->dataset) + run->batch - 1) / run->batch;
    if (run->steps < 0 && options->command == LKS_TRAIN)
        return lks_complain(LKS_EXIT_BAD_INPUT,
                            "train needs --steps N; one pass over %s takes %" PRId64,
                            run->data_path, pass);
    setup->one_pass = run->steps < 0 && options->evaluates;
    if (setup->one_pass)
        run->steps = pass;
    if (run->steps == 0 && options->command == LKS_EVAL)
        return lks_complain(LKS_EXIT_BAD_INPUT, "eval needs --steps of at least 1");
    if (run->steps == run->step && options->save_grads)
        return lks_complain(LKS_EXIT_BAD_INPUT, "--save-grads needs a step to run; raise --steps");
    return LKS_EXIT_OK;
}
