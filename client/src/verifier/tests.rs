//! The plugin suite's `forms/certificates.rs` holds these rules against kubectl's own verdicts.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, date_time_ymd,
};
use rustls::CertificateError;

use super::*;

const HOST: &str = "api.test";
/// The first second of 2000 and of 2030, between which a sound certificate is valid.
const VALID: (u64, u64) = (946_684_800, 1_893_456_000);
const NOW: u64 = 1_600_000_000;

/// What is wrong with one certificate of a chain.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    Expired,
    NotYetValid,
    OnlyForClients,
    UnknownCriticalExtension,
    NotAnAuthority,
    MayNotSign,
}

/// A root, its intermediates, and last the server's certificate.
struct Chain(Vec<CertificateDer<'static>>);

impl Chain {
    /// `edit` gets each certificate's place, counted from the root.
    fn new(intermediates: usize, edit: impl Fn(usize, &mut CertificateParams)) -> Self {
        let mut issued = Vec::<CertifiedIssuer<KeyPair>>::new();
        for place in 0..intermediates + 2 {
            let mut params = CertificateParams::new([HOST.to_owned()]).unwrap();
            let name = place.to_string();
            params.distinguished_name.push(DnType::CommonName, name);
            params.not_before = date_time_ymd(2000, 1, 1);
            params.not_after = date_time_ymd(2030, 1, 1);
            if place <= intermediates {
                params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            }
            edit(place, &mut params);
            let key = KeyPair::generate().unwrap();
            let certificate = match issued.last() {
                Some(issuer) => CertifiedIssuer::signed_by(params, key, issuer),
                None => CertifiedIssuer::self_signed(params, key),
            };
            issued.push(certificate.unwrap());
        }
        Self(issued.iter().map(|it| it.der().clone()).collect())
    }

    fn leaf(&self) -> &CertificateDer<'static> {
        self.0.last().unwrap()
    }

    fn verify(&self) -> Result<(), Error> {
        self.verify_with(&self.0[0], HOST, NOW)
    }

    fn verify_with(
        &self,
        root: &CertificateDer<'static>,
        host: &str,
        at: u64,
    ) -> Result<(), Error> {
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        Roots::new([root.clone()]).verify(
            self.leaf(),
            &self.0[1..self.0.len() - 1],
            &host.try_into().unwrap(),
            UnixTime::since_unix_epoch(Duration::from_secs(at)),
            provider.signature_verification_algorithms.all,
        )
    }
}

impl Flaw {
    const ALL: [Self; 6] = [
        Self::Expired,
        Self::NotYetValid,
        Self::OnlyForClients,
        Self::UnknownCriticalExtension,
        Self::NotAnAuthority,
        Self::MayNotSign,
    ];

    fn put_into(self, params: &mut CertificateParams) {
        match self {
            Self::Expired => params.not_after = date_time_ymd(2001, 1, 1),
            Self::NotYetValid => params.not_before = date_time_ymd(2029, 1, 1),
            Self::OnlyForClients => {
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
            }
            Self::UnknownCriticalExtension => {
                let mut unknown = CustomExtension::from_oid_content(&[1, 3, 9999, 1], vec![5, 0]);
                unknown.set_criticality(true);
                params.custom_extensions.push(unknown);
            }
            Self::NotAnAuthority => params.is_ca = IsCa::ExplicitNoCa,
            Self::MayNotSign => params.key_usages = vec![KeyUsagePurpose::DigitalSignature],
        }
    }

    fn harms_only_an_issuer(self) -> bool {
        matches!(self, Self::NotAnAuthority | Self::MayNotSign)
    }
}

fn all_authorities(_: usize, params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_flaw_anywhere_in_a_chain_refuses_it(
        intermediates in 0..4_usize,
        place: Index,
        flaw in proptest::option::of(select(&Flaw::ALL)),
        leaf_says_ca: bool,
        is_for_any_purpose: bool,
    ) {
        let (flawed, leaf) = (place.index(intermediates + 2), intermediates + 1);
        let chain = Chain::new(intermediates, |place, params| {
            if leaf_says_ca {
                all_authorities(place, params);
            }
            if is_for_any_purpose {
                params.extended_key_usages = vec![ExtendedKeyUsagePurpose::Any];
            }
            if let Some(flaw) = flaw.filter(|_| place == flawed) {
                flaw.put_into(params);
            }
        });
        let is_sound = flaw.is_none_or(|flaw| flawed == leaf && flaw.harms_only_an_issuer());
        prop_assert_eq!(chain.verify().is_ok(), is_sound, "{:?}", chain.verify());
    }
}

#[test]
fn a_root_with_the_same_name_and_another_key_is_a_stranger() {
    let (chain, other) = (Chain::new(0, |_, _| ()), Chain::new(0, |_, _| ()));
    assert_eq!(chain.verify(), Ok(()));
    assert_eq!(
        chain.verify_with(&other.0[0], HOST, NOW),
        Err(CertificateError::BadSignature.into())
    );
}

#[test]
fn the_name_and_the_dates_count_to_the_second_for_a_pinned_certificate_too() {
    let chain = Chain::new(1, |_, _| ());
    for trusted in [&chain.0[0], chain.leaf()] {
        let accepts = |host, at| chain.verify_with(trusted, host, at).is_ok();
        assert!(accepts(HOST, VALID.0) && accepts(HOST, VALID.1));
        assert!(!accepts(HOST, VALID.0 - 1) && !accepts(HOST, VALID.1 + 1));
        assert!(!accepts("other.test", NOW));
    }
}

#[test]
fn a_limit_on_the_path_counts_intermediates_and_not_a_leaf_that_says_ca() {
    for limited in [0, 1] {
        let with_below = |below: usize| {
            Chain::new(limited + below, |place, params| {
                all_authorities(place, params);
                if place == limited {
                    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1));
                }
            })
        };
        assert_eq!(with_below(1).verify(), Ok(()));
        assert!(with_below(2).verify().is_err());
    }
}

/// webpki is shown an edited copy of such a leaf, so the signature must still cover the real one.
#[test]
fn no_byte_of_a_leaf_that_says_ca_can_be_changed() {
    let mut chain = Chain::new(0, all_authorities);
    assert_eq!(chain.verify(), Ok(()));
    let signed = chain.leaf().to_vec();
    for at in 0..signed.len() {
        for bits in [0x01, 0x80, 0xff] {
            let mut changed = signed.clone();
            changed[at] ^= bits;
            chain.0[1] = changed.into();
            assert!(chain.verify().is_err(), "byte {at}, bits {bits:#x}");
        }
    }
}

#[test]
fn intermediates_past_the_limit_are_not_tried() {
    let strangers = Chain::new(0, |_, _| ());
    for (padding, is_accepted) in [(MOST_INTERMEDIATES - 1, true), (MOST_INTERMEDIATES, false)] {
        let mut chain = Chain::new(1, |_, _| ());
        let unrelated = std::iter::repeat_n(strangers.0[0].clone(), padding);
        chain.0.splice(1..1, unrelated);
        assert_eq!(chain.verify().is_ok(), is_accepted);
    }
}
