"""The ops whose results have only sizes that occur in their arguments.

Every op that torch tags as pointwise is one too. An op that adds, multiplies or divides sizes, or
that takes a position along a dimension, must not be listed.
"""

from torchparity.meta.rules.table import scale_free

# Elementwise, although not tagged so.
scale_free(
    """_to_copy clone copy fill zero masked_fill complex polar floor_divide hardswish _prelu_kernel
    _prelu_kernel_backward elu_backward hardshrink_backward hardsigmoid_backward hardswish_backward
    hardtanh_backward leaky_relu_backward softplus_backward softshrink_backward mish_backward
    log_sigmoid_forward log_sigmoid_backward rrelu_with_noise rrelu_with_noise_backward threshold
    gelu mish eq ne lt le gt ge gcd lcm heaviside copysign rsub native_dropout _add_relu isin
    bucketize searchsorted __lshift__ __rshift__ __ilshift__ __irshift__ _conj_physical
    fake_quantize_per_tensor_affine_cachemask fake_quantize_per_channel_affine_cachemask
    _fake_quantize_per_tensor_affine_cachemask_tensor_qparams"""
)
scale_free(
    """empty zeros ones full rand randn randint empty_like zeros_like ones_like full_like rand_like
    randn_like randint_like new_empty new_zeros new_ones new_full scalar_tensor normal uniform
    bernoulli random cauchy exponential geometric log_normal poisson binomial _standard_gamma
    _standard_gamma_grad _sample_dirichlet _dirichlet_grad _efficientzerotensor""",
    "size",
)
scale_free(
    """sum nansum mean prod all any amax amin aminmax max min argmax argmin median nanmedian mode
    var std var_mean std_mean norm linalg_vector_norm logsumexp count_nonzero trace dot vdot cumsum
    cumprod cummax cummin logcumsumexp sort renorm hash_tensor _softmax _log_softmax _safe_softmax
    _softmax_backward_data _log_softmax_backward_data _masked_softmax _masked_softmax_backward"""
)
scale_free("topk kthvalue", "k")
scale_free("histc", "bins")
scale_free("multinomial", "num_samples")
scale_free(
    """native_batch_norm native_batch_norm_backward _native_batch_norm_legit batch_norm_backward
    _native_batch_norm_legit_no_training _batch_norm_with_update batch_norm_update_stats
    _weight_norm_interface _weight_norm_interface_backward"""
)
scale_free("native_layer_norm native_layer_norm_backward", "normalized_shape")
scale_free(
    """mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward huber_loss
    huber_loss_backward soft_margin_loss soft_margin_loss_backward binary_cross_entropy
    binary_cross_entropy_backward binary_cross_entropy_with_logits nll_loss_forward
    nll_loss_backward nll_loss2d_forward nll_loss2d_backward multi_margin_loss
    multi_margin_loss_backward multilabel_margin_loss_forward multilabel_margin_loss_backward"""
)
scale_free(
    """embedding embedding_renorm index_select index index_put _index_put_impl _unsafe_index
    _unsafe_index_put index_add index_copy index_fill index_reduce gather scatter scatter_add
    scatter_reduce take flip roll tril triu grid_sampler_2d grid_sampler_2d_backward
    grid_sampler_3d grid_sampler_3d_backward _cdist_forward _cdist_backward"""
)
scale_free("embedding_dense_backward", "num_weights")
scale_free(
    """addmv addr addbmm mv _int_mm _addmm_activation _trilinear cholesky_inverse
    cholesky_solve linalg_cholesky_ex linalg_inv_ex _linalg_det _linalg_slogdet _linalg_solve_ex
    _linalg_svd _linalg_eigh linalg_eig _linalg_eigvals linalg_qr linalg_lu linalg_lu_factor_ex
    linalg_ldl_factor_ex linalg_householder_product linalg_matrix_exp linalg_solve_triangular
    triangular_solve ormqr geqrf linalg_lu_solve linalg_ldl_solve lu_unpack linalg_pinv _fft_c2c"""
)

_RESAMPLING = """_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d
    upsample_bicubic2d upsample_trilinear3d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    _upsample_lanczos2d_aa"""
scale_free(_RESAMPLING, "output_size")
scale_free(" ".join(f"{n}_backward" for n in _RESAMPLING.split()), "output_size", "input_size")

CHECK_VALUES = frozenset(["segment_reduce", "_segment_reduce_backward"])
"""Their CPU kernels reject made-up values."""
NEED_ONES = frozenset(["linalg_lu_solve", "linalg_ldl_solve", "lu_unpack"])
"""Their integer operands are pivots, which count from one."""
