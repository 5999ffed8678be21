// CUTLASS's f16 convolution for a pair of blocks, with channels last, and the host code for its launch.
#include "cutlass_launch.cuh"

#include <cute/tensor.hpp>
#include <cutlass/kernel_hardware_info.h>

#include <cutlass/conv/collective/collective_builder.hpp>
#include <cutlass/conv/kernel/conv_universal.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>

using namespace cutlass;
using PairTile = cute::Shape<cute::_256, cute::_128, cute::Shape<cute::_64>>;
using Cluster = cute::Shape<cute::_2, cute::_1, cute::_1>;
using Images = layout::TensorNHWC;
constexpr conv::Operator inference = conv::Operator::kFprop;

static PFN_cuTensorMapEncodeIm2col_v12000 encode_im2col;

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                 const cuuint64_t *extents, const cuuint64_t *strides, const int *lower,
                                 const int *upper, cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    CUresult status = encode_im2col(map, type, rank, address, extents, strides, lower, upper, channels, pixels, steps,
                                    interleave, swizzle, promotion, fill);
    refused |= status != CUDA_SUCCESS;
    return status;
}

// The grid has a block for every tile. CUTLASS's blocks would take over those that have not started, by
// clusterlaunchcontrol; these leave them to start.
struct OwnTileOnly {};

template <class Tile, uint32_t STAGES>
struct gemm::kernel::detail::TileSchedulerSelector<OwnTileOnly, arch::Sm100, Tile, Cluster, STAGES> {
    using Usual = PersistentTileSchedulerSm100<Cluster, STAGES>;

    struct Scheduler : Usual {
        using Usual::Usual;

        template <class Pipeline, class State> __device__ State advance_to_next_work(Pipeline &, State state) const {
            return state;
        }

        template <class... Unused> __device__ auto fetch_next_work(const Unused &...) const {
            return cute::make_tuple(Usual::WorkTileInfo::invalid_work_tile(), false);
        }
    };
};

// The result is a matrix with a row for each pixel, which threads store: the emulator has no im2col stores.
using Epilogue = epilogue::collective::CollectiveBuilder<
    arch::Sm100, arch::OpClassTensorOp, PairTile, Cluster, epilogue::collective::EpilogueTileAuto, float, float, void,
    layout::RowMajor, 8, half_t, layout::RowMajor, 8, epilogue::NoSmemWarpSpecialized2Sm>::CollectiveOp;
using MainLoop =
    conv::collective::CollectiveBuilder<arch::Sm100, arch::OpClassTensorOp, inference, half_t, Images, 8, half_t, Images,
                                        8, float, PairTile, Cluster, conv::collective::StageCount<4>,
                                        conv::KernelImplicitTmaWarpSpecialized2SmSm100>::CollectiveOp;
using Problem = conv::ConvProblemShape<inference, 2>;
using Convolution = conv::kernel::ConvUniversal<Problem, MainLoop, Epilogue, OwnTileOnly>;

extern "C" __global__ void __launch_bounds__(Convolution::MaxThreadsPerBlock, Convolution::MinBlocksPerMultiprocessor)
    cutlass_convolution(__grid_constant__ const Convolution::Params parameters) {
    extern __shared__ char shared[];
    Convolution()(parameters, shared);
}

// This is repeated in cutlass_convolution.py.
struct Sizes {
    int images[4], filters[4], before[2], after[2], steps[2], dilations[2];
};

EXPORT bool plan_launch(Plan *plan, PFN_cuTensorMapEncodeIm2col_v12000 encoder, half_t *images, half_t *filters,
                        half_t *result, const Sizes *sizes) {
    auto &[x, w, before, after, steps, dilations] = *sizes;
    Problem problem(conv::Mode::kCrossCorrelation, {x[0], x[1], x[2], x[3]}, {w[0], w[1], w[2], w[3]},
                    {before[0], before[1]}, {after[0], after[1]}, {steps[0], steps[1]}, {dilations[0], dilations[1]}, 1);
    Convolution::StrideD strides{w[0], {}, 0};
    encode_im2col = encoder;
    return plan_hopper_launch<Convolution>(*plan, {problem, {images, filters}, {{}, nullptr, strides, result, strides}});
}
