//! Hashes, checksums and message digests.

use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Result, settings};
use fulmen_plan::Expr;
use fulmen_plan::hash::{self, Murmur3, XxHash64};
use fulmen_plan::kernels::{Bytes, primitive_array};
use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::encodings::write_hexadecimal;
use crate::call::Behaviour::{Failing, HandlesNulls, Partial, Total};
use crate::call::{Call, nullable, string};
use crate::coercion::{BINARY, INT, Param, contains, has_maps};
use crate::errors::mismatch;
use crate::registry::{MANY, Registry};

const HMAC_ALGORITHM: Condition = Condition::new("INVALID_PARAMETER_VALUE.HMAC_ALGORITHM", "22023", Runtime);
const HMAC_KEY: Condition = Condition::new("INVALID_PARAMETER_VALUE.HMAC_CRYPTO_ERROR", "22023", Runtime);

type Authenticate = fn(&[u8], &[u8], &mut Bytes);

pub fn register(registry: &mut Registry) {
    registry.rule("hash", 1..=MANY, |call| hash_of_values(call, T::Int));
    registry.kernel("hash", |call| {
        primitive_array(hash::hash_with::<Murmur3>(&call.columns()?, call.rows)?, None, call.result)
    });
    registry.rule("xxhash64", 1..=MANY, |call| hash_of_values(call, T::Long));
    registry.kernel("xxhash64", |call| {
        primitive_array(hash::hash_with::<XxHash64>(&call.columns()?, call.rows)?, None, call.result)
    });

    registry.function("crc32", (&[BINARY], T::Long), Total, |call| {
        let fresh = crc32fast::Hasher::new();
        call.map(|bytes: &[u8]| {
            let mut hasher = fresh.clone();
            hasher.update(bytes);
            i64::from(hasher.finalize())
        })
    });
    registry.function("md5", (&[BINARY], T::String), Total, |call| call.write(write_digest::<Md5>));
    registry.function("sha1 sha", (&[BINARY], T::String), Total, |call| call.write(write_digest::<Sha1>));
    registry.function("sha2", (&[BINARY, INT], T::String), Partial, |call| {
        call.try_write(|(bytes, bits): (&[u8], i32), output| {
            match bits {
                224 => write_digest::<Sha224>(bytes, output),
                0 | 256 => write_digest::<Sha256>(bytes, output),
                384 => write_digest::<Sha384>(bytes, output),
                512 => write_digest::<Sha512>(bytes, output),
                _ => return Ok(None),
            }
            Ok(Some(()))
        })
    });
    registry.rule("hmac", 2..=3, |call| {
        Ok(nullable(call.expecting(&[BINARY, BINARY, Param::Optional(string("SHA-256"))])?.finish(
            "hmac",
            T::Binary,
            Failing,
        )))
    });
    registry.kernel("hmac", |call| {
        let mut algorithms = call.prepared(2);
        call.try_write(|(key, message, name): (&[u8], &[u8], &str), output| {
            let authenticate = algorithms.get(name, || hmac_algorithm(name))?;
            if key.is_empty() {
                return Err(HMAC_KEY.error("The key of `hmac` is empty."));
            }
            authenticate(key, message, output);
            Ok(Some(()))
        })
    });
}

fn hash_of_values(call: Call, result: T) -> Result<Expr> {
    if call.types().any(has_maps) && !call.typer.settings.flag(&settings::HASH_MAPS) {
        return Err(mismatch("HASH_MAP_TYPE", "A map cannot be hashed, because equal maps may differ in order."));
    }
    if call.types().any(|given| contains(given, &|part| *part == T::Variant)) {
        return Err(mismatch(
            "HASH_VARIANT_TYPE",
            "A variant cannot be hashed, because equal ones may differ in bytes.",
        ));
    }
    let name = call.name;
    Ok(call.finish(name, result, HandlesNulls { nullable: false, fallible: false }))
}

fn write_digest<D: Digest>(bytes: &[u8], output: &mut Bytes) {
    write_hexadecimal(&D::digest(bytes), b'a', output);
}

fn hmac_algorithm(name: &str) -> Result<Authenticate> {
    Ok(match name.to_ascii_uppercase().as_str() {
        "MD5" => hmac::<Md5, 64>,
        "SHA-1" | "SHA1" => hmac::<Sha1, 64>,
        "SHA-224" | "SHA224" => hmac::<Sha224, 64>,
        "SHA-256" | "SHA256" => hmac::<Sha256, 64>,
        "SHA-384" | "SHA384" => hmac::<Sha384, 128>,
        "SHA-512" | "SHA512" => hmac::<Sha512, 128>,
        _ => {
            return Err(HMAC_ALGORITHM
                .error(format!("'{name}' is not one of SHA-224, SHA-256, SHA-384, SHA-512, SHA-1 and MD5.")));
        }
    })
}

/// RFC 2104, for a digest with blocks of `BLOCK` bytes.
fn hmac<D: Digest, const BLOCK: usize>(key: &[u8], message: &[u8], output: &mut Bytes) {
    let shortened = (key.len() > BLOCK).then(|| D::digest(key));
    let key = shortened.as_ref().map_or(key, |digest| &digest[..]);
    let keyed = |pad: u8| D::new_with_prefix(std::array::from_fn::<u8, BLOCK, _>(|at| key.get(at).unwrap_or(&0) ^ pad));
    output.extend_from_slice(&keyed(0x5c).chain_update(keyed(0x36).chain_update(message).finalize()).finalize());
}
