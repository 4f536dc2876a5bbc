//! Whether an authenticated domain speaks for a sender's.

/// Whether `signer` is `domain` or a parent of it, as in DMARC's relaxed alignment.
pub(super) fn is_aligned(signer: &str, domain: &str) -> bool {
    let signer = signer.to_ascii_lowercase();
    signer == domain || (signer.contains('.') && domain.ends_with(&format!(".{signer}")))
}
