//! AES in the modes ECB, CBC and GCM. The initialization vector stands before the cipher text.

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::common::InnerInit;
use aes::cipher::consts::U12;
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, InnerIvInit, KeyInit};
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::AesGcm;
use aes_gcm::aead::{Aead, Payload};
use arrow::array::ArrayRef;
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::{EvalMode, Expr, ExprKind, Value};
use rand::RngCore;

use crate::call::Behaviour::Failing;
use crate::call::{Call, nullable, string};
use crate::coercion::{BINARY, Param};
use crate::fold;
use crate::kernel::Invocation;
use crate::registry::Registry;

const UNSUPPORTED_MODE: Condition = Condition::new("UNSUPPORTED_FEATURE.AES_MODE", "0A000", Runtime);
const UNSUPPORTED_IV: Condition = Condition::new("UNSUPPORTED_FEATURE.AES_MODE_IV", "0A000", Runtime);
const UNSUPPORTED_AAD: Condition = Condition::new("UNSUPPORTED_FEATURE.AES_MODE_AAD", "0A000", Runtime);
const KEY_LENGTH: Condition = Condition::new("INVALID_PARAMETER_VALUE.AES_KEY_LENGTH", "22023", Runtime);
const IV_LENGTH: Condition = Condition::new("INVALID_PARAMETER_VALUE.AES_IV_LENGTH", "22023", Runtime);
const CRYPTO_ERROR: Condition = Condition::new("INVALID_PARAMETER_VALUE.AES_CRYPTO_ERROR", "22023", Runtime);

pub fn register(registry: &mut Registry) {
    registry.rule("aes_encrypt", 2..=6, encrypt);
    registry.kernel("aes_encrypt", encrypt_kernel);
    registry.rule("aes_decrypt try_aes_decrypt", 2..=5, |call| {
        Ok(nullable(call.expecting(&params()[..5])?.finish("aes_decrypt", T::Binary, Failing)))
    });
    registry.kernel("aes_decrypt", decrypt_kernel);
}

fn params() -> [Param; 6] {
    let empty = || Param::Optional(Expr::literal(Value::Binary([].into()), T::Binary));
    [BINARY, BINARY, Param::Optional(string("GCM")), Param::Optional(string("DEFAULT")), empty(), empty()]
}

fn encrypt(call: Call) -> Result<Expr> {
    let call = call.expecting(&params())?;
    let is_ecb = matches!(fold(&call.args[2])?, Some(Value::String(mode)) if mode.eq_ignore_ascii_case("ECB"));
    let has_iv = !matches!(fold(&call.args[4])?, Some(Value::Binary(iv)) if iv.is_empty());
    let is_constant = call.args.iter().all(|arg| arg.columns().is_empty());
    let mut encrypted = nullable(call.finish("aes_encrypt", T::Binary, Failing));
    if let ExprKind::Call { function, .. } = &mut encrypted.kind {
        // Rows with equal values must not share one random vector.
        function.deterministic = is_ecb || has_iv || is_constant;
    }
    Ok(encrypted)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Ecb,
    Cbc,
    Gcm,
}

impl Mode {
    fn named(mode: &str, padding: &str) -> Result<Self> {
        let modes = [("ECB", "PKCS", Self::Ecb), ("CBC", "PKCS", Self::Cbc), ("GCM", "NONE", Self::Gcm)];
        let found = modes.into_iter().find(|(name, own_padding, _)| {
            name.eq_ignore_ascii_case(mode)
                && [own_padding, "DEFAULT"].iter().any(|known| known.eq_ignore_ascii_case(padding))
        });
        found
            .map(|(.., mode)| mode)
            .ok_or_else(|| UNSUPPORTED_MODE.error(format!("AES has no mode '{mode}' with the padding '{padding}'.")))
    }

    fn iv_length(self) -> usize {
        match self {
            Self::Ecb => 0,
            Self::Cbc => 16,
            Self::Gcm => 12,
        }
    }

    fn check_associated_data(self, data: &[u8]) -> Result<()> {
        if self != Self::Gcm && !data.is_empty() {
            return Err(UNSUPPORTED_AAD.error("Only the mode GCM takes additional authenticated data."));
        }
        Ok(())
    }
}

/// An expanded key. Each method gives `None` for input that the mode refuses.
trait Key: Send + Sync {
    fn encrypt(&self, mode: Mode, iv: &[u8], payload: Payload) -> Option<Vec<u8>>;
    fn decrypt(&self, mode: Mode, iv: &[u8], payload: Payload) -> Option<Vec<u8>>;
}

macro_rules! keys {
    ($($cipher:ty),*) => {$(
        impl Key for ($cipher, AesGcm<$cipher, U12>) {
            fn encrypt(&self, mode: Mode, iv: &[u8], payload: Payload) -> Option<Vec<u8>> {
                match mode {
                    Mode::Ecb => Some(ecb::Encryptor::inner_init(&self.0).encrypt_padded_vec::<Pkcs7>(payload.msg)),
                    Mode::Cbc => {
                        let encryptor = cbc::Encryptor::inner_iv_slice_init(&self.0, iv).ok()?;
                        Some(encryptor.encrypt_padded_vec::<Pkcs7>(payload.msg))
                    }
                    Mode::Gcm => self.1.encrypt(iv.try_into().ok()?, payload).ok(),
                }
            }

            fn decrypt(&self, mode: Mode, iv: &[u8], payload: Payload) -> Option<Vec<u8>> {
                match mode {
                    Mode::Gcm => self.1.decrypt(iv.try_into().ok()?, payload).ok(),
                    _ if payload.msg.is_empty() => Some(Vec::new()),
                    Mode::Ecb => ecb::Decryptor::inner_init(&self.0).decrypt_padded_vec::<Pkcs7>(payload.msg).ok(),
                    Mode::Cbc => {
                        let decryptor = cbc::Decryptor::inner_iv_slice_init(&self.0, iv).ok()?;
                        decryptor.decrypt_padded_vec::<Pkcs7>(payload.msg).ok()
                    }
                }
            }
        }
    )*};
}

keys!(Aes128, Aes192, Aes256);

fn expand_key(key: &[u8]) -> Result<Box<dyn Key>> {
    macro_rules! expanded {
        ($cipher:ty) => {{
            let cipher = <$cipher>::new_from_slice(key).map_err(Error::internal)?;
            Ok(Box::new((cipher.clone(), AesGcm::<$cipher, U12>::from(cipher))))
        }};
    }
    match key.len() {
        16 => expanded!(Aes128),
        24 => expanded!(Aes192),
        32 => expanded!(Aes256),
        length => Err(KEY_LENGTH.error(format!("An AES key has 16, 24 or 32 bytes, not {length}."))),
    }
}

type Encrypting<'a> = (&'a [u8], &'a [u8], &'a str, &'a str, &'a [u8], &'a [u8]);
type Decrypting<'a> = (&'a [u8], &'a [u8], &'a str, &'a str, &'a [u8]);

fn encrypt_kernel(call: &Invocation) -> Result<ArrayRef> {
    let (mut keys, mut random) = (call.prepared(1), rand::rng());
    call.try_write(|(msg, key, mode, padding, iv, aad): Encrypting, output| {
        let (key, mode) = (keys.get(key, || expand_key(key))?, Mode::named(mode, padding)?);
        let start = output.len();
        match iv.len() {
            0 => {
                output.push_repeated(0, mode.iv_length());
                random.fill_bytes(&mut output[start..]);
            }
            _ if mode == Mode::Ecb => return Err(UNSUPPORTED_IV.error("The mode ECB takes no initialization vector.")),
            length if length == mode.iv_length() => output.extend_from_slice(iv),
            length => {
                return Err(IV_LENGTH
                    .error(format!("The initialization vector needs {} bytes, not {length}.", mode.iv_length())));
            }
        }
        mode.check_associated_data(aad)?;
        let encrypted = key.encrypt(mode, &output[start..], Payload { msg, aad });
        output.extend(encrypted.ok_or_else(|| CRYPTO_ERROR.error("The value cannot be encrypted."))?);
        Ok(Some(()))
    })
}

fn decrypt_kernel(call: &Invocation) -> Result<ArrayRef> {
    let mut keys = call.prepared(1);
    let mut decrypt = |(input, key, mode, padding, aad): Decrypting| {
        let (key, mode) = (keys.get(key, || expand_key(key))?, Mode::named(mode, padding)?);
        mode.check_associated_data(aad)?;
        let decrypted =
            input.split_at_checked(mode.iv_length()).and_then(|(iv, msg)| key.decrypt(mode, iv, Payload { msg, aad }));
        decrypted
            .ok_or_else(|| CRYPTO_ERROR.error("The value was not encrypted with this key and mode, or is damaged."))
    };
    call.try_map(|args: Decrypting| match decrypt(args) {
        Err(_) if call.mode == EvalMode::Try => Ok(None),
        decrypted => decrypted.map(Some),
    })
}
