/* What checkpoints need to know of safetensors files, beyond the public interface. */
#ifndef LKS_IO_TENSOR_FILES_H
#define LKS_IO_TENSOR_FILES_H

#include "disk.h"

#include <lockstep/safetensors.h>

/* The writer leaves this key in a header's metadata. Tools that rewrite a file drop it. */
#define LKS_WRITER_MARK "lockstep"

/* The open file, if it is a single one that bears the writer's mark; otherwise NULL. */
const lks_file *lks_safetensors_marked_file(const lks_safetensors *tensors);
const lks_output *lks_safetensors_output(const lks_safetensors_writer *writer);

#endif
