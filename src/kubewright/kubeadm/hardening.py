"""TLS defaults from the CIS Kubernetes Benchmark, for the control plane and the kubelet."""

# Go's defaults also include CBC suites. TLS 1.3 has its own suites, which are not configurable.
TLS_CIPHER_SUITES = tuple(
    f"TLS_ECDHE_{signature}_WITH_{cipher}"
    for cipher in ("AES_128_GCM_SHA256", "AES_256_GCM_SHA384", "CHACHA20_POLY1305")
    for signature in ("ECDSA", "RSA")
)
TLS_MIN_VERSION = "VersionTLS12"

_TLS_FLAGS = {"tls-cipher-suites": ",".join(TLS_CIPHER_SUITES), "tls-min-version": TLS_MIN_VERSION}
# By executable. A flag in the config takes precedence.
DEFAULT_FLAGS = dict.fromkeys(
    ("kube-apiserver", "kube-controller-manager", "kube-scheduler"), _TLS_FLAGS
)
