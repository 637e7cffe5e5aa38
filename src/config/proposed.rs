//! What a command tries on top of a server's file and variables.

#[derive(Clone, Default)]
pub struct Proposed {
    /// They come after the server's own, and so win.
    pub flags: Vec<String>,
    pub attributes: Vec<String>,
    /// A release may have NVCA's routes off because an operator serves them.
    pub serves_nvca: bool,
    /// Every rule. The exceptions stay.
    pub enforces_guard: bool,
    /// Each of these three stands in for a variable, and is empty to go without it.
    pub storage_class: Option<String>,
    pub kata_gpu_class: Option<String>,
    pub kata_non_gpu_class: Option<String>,
}
