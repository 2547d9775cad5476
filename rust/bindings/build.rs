fn main() {
    // Among them `Py_GIL_DISABLED`.
    pyo3_build_config::use_pyo3_cfgs();
}
