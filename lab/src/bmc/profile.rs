//! The quirks of real BMCs that a played one can be given.

use serde::{Deserialize, Serialize};

#[derive(clap::ValueEnum, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Profile {
    /// The first power request gets 401, whatever its login
    StrayRefusal,
    /// A shutdown has hung: the power is PoweringOff until it is forced
    StuckPoweringOff,
    /// The first drive never answers
    SilentDrive,
    /// 84 drives, of which each takes 11 s to read
    SlowDrives,
    /// The account has the role ReadOnly
    ReadOnly,
    /// The password has expired: 403 with PasswordChangeRequired
    ExpiredPassword,
    /// Power requests get 405
    NoPowerControl,
    /// 20 s of 503, with Retry-After
    Busy,
    /// 20 s of 400, with ResourceNotReadyRetry
    NotReady,
    /// No answer for the first 15 s
    SlowStart,
    /// It accepts connections, and never answers
    Hung,
    /// No Basic authentication. Eight sessions, whose tokens last for ten requests
    SessionsOnly,
    /// Basic authentication works, and a 401 does not offer it
    BasicUnadvertised,
    /// Other clients hold every session
    SessionsFull,
    /// Its certificate is X.509 version 1
    V1Certificate,
    /// It has only RSA key exchange, and so fails a modern client's handshake
    RsaKeyExchange,
    /// A PATCH needs If-Match, and no ETag is given
    NeedsIfMatch,
    /// It gives a weak ETag, and takes only the strong form
    StrongEtag,
    /// It gives an ETag, and refuses any If-Match
    RefusesIfMatch,
    /// A password has 18 to 20 characters
    NarrowPasswordLength,
    /// It refuses every new password, and quotes it
    RefusesPasswords,

    /// It accepts a new password, and keeps the old one
    IgnoresPasswords,
    /// A new password takes effect after 10 s
    LatePassword,
    /// A password is changed, and the reply is lost
    LosesPasswordReply,
    /// The root disk, a memory module, a power supply and a fan have failed. Its log has 5,000 entries
    FailedParts,
    /// Its log ignores $skip
    NoSkip,
    /// Over IPMI, its GUID is all zeros
    NoGuid,

    /// It has no licence for virtual media
    NoMediaLicence,
    /// It can reach no medium's URL
    MediaUnreachable,
    /// The first insert after an eject gets 500
    BusyAfterEject,
    /// iDRAC firmware 5: only the Manager has slots, and only the OEM import boots them
    OemBoot,
    /// A one-time override lasts for every boot
    KeepsOverride,
    /// It accepts and shows an override, and boots as if it had none
    IgnoresOverride,
    /// The virtual CD is first in the boot order
    CdFirst,
    /// If the CD cannot be read as the boot begins, the disk boots
    SkipsUnreadableCd,
}
