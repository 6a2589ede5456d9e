"""The module that finds common ids."""

from fedsched.fate.rules import Carried, Fixed, Module, noted

INTERSECTION = Module(
    "Intersection",
    "intersection",
    ("guest", "host"),
    inputs=("data",),
    rules={
        "only_output_key": Carried(False, "only_ids"),
        "sync_intersect_ids": Fixed(True),
        "join_method": Fixed("inner_join"),
        "new_sample_id": Fixed(False),
        "run_cache": Fixed(False),
        "cardinality_only": Fixed(False),
        "repeated_id_process": Fixed(False),
        "with_sample_id": Fixed(False),
        "allow_info_share": Fixed(False),
        "intersect_cache_param.use_cache": Fixed(False),
        **noted("intersect_cache_param", id_type="phone", encrypt_type="sha256"),
        **noted("", intersect_method="rsa", random_bit=128, join_role="guest", with_encode=False),
        **noted("", run_preprocess=False),
        **noted("", "it is for cardinality_only", sync_cardinality=False, cardinality_method="ecdh"),
        **noted("", "it is for new_sample_id", sample_id_generator="guest"),
        **noted("", "it is for repeated_id_process", repeated_id_owner="guest"),
        **noted("", "it is for allow_info_share", info_owner="guest"),
        **noted("encode_params", salt="", encode_method="none", base64=False),
        **noted("raw_params", use_hash=False, salt="", hash_method="none", base64=False, join_role="guest"),
        **noted("rsa_params", salt="", hash_method="sha256", final_hash_method="sha256", key_length=1024),
        **noted("rsa_params", split_calculation=False, random_base_fraction=None, random_bit=128),
        **noted("dh_params", salt="", hash_method="sha256", key_length=1024),
        **noted("ecdh_params", salt="", hash_method="sha256", curve="curve25519"),
        **noted(
            "intersect_preprocess_params",
            false_positive_rate=0.001,
            encrypt_method="rsa",
            hash_method="sha256",
            preprocess_method="sha256",
            preprocess_salt="",
            random_state=None,
            filter_owner="guest",
        ),
    },
    note="Intersection runs as elliptic-curve private set intersection, "
    "whatever method, hashes and key lengths the conf asks for.",
)


MODULES = (INTERSECTION,)
