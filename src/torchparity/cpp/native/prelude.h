// What every port is compiled with. It is precompiled once for each torch and compiler.

#include <torch/torch.h>

#include "binding.h"
