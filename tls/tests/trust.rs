#![cfg(unix)]

use std::{process::Command, time::Duration};

use workrole_tls::{
    Trust, Verify, certificates,
    rustls::{CertificateError, client::danger::ServerCertVerifier, pki_types::UnixTime},
};

/// `make NAME SUBJECT ISSUER EXTENSIONS`, in which no extensions give version 1 with OpenSSL before 3.2.
const MAKE: &str = r#"
    set -e
    make() {
        openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$2" -keyout $1.key -out csr
        printf "$4" > extensions
        if [ $1 = $3 ]; then by="-signkey $1.key"; else by="-CA $3 -CAkey $3.key -CAcreateserial"; fi
        openssl x509 -req -in csr -days 2 $by ${4:+-extfile extensions} -out $1
    }
    ca=basicConstraints=CA:TRUE
    make root root root $ca
    make namesake root namesake $ca
    make middle middle root $ca,pathlen:0
    make lower lower middle $ca
    make limited limited root "$ca\nnameConstraints=permitted;DNS:other.test"
    make plain db.test root
    make wild '*.test' root
    make deep db.test middle
    make too-deep db.test lower
    make outside db.test limited
    make by-server db.test plain
    make own unused own "$ca\nsubjectAltName=DNS:db.test"
    make renamed db.test root subjectAltName=DNS:other.test
    make client db.test root extendedKeyUsage=clientAuth
    make inside db.other.test limited
    make address 127.0.0.1 root
    make wild-address '*.0.0.1' root
    make strange db.test root 1.2.3.4=critical,ASN1:NULL
"#;

#[test]
fn takes_what_openssl_takes_from_a_named_authority_and_no_more() {
    let folder = tempfile::tempdir().unwrap();
    let made = Command::new("sh").args(["-c", MAKE]).current_dir(&folder).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let read = |names: &str| -> Vec<_> {
        names.split(' ').flat_map(|name| certificates(&folder.path().join(name)).unwrap()).collect()
    };
    for (chain, named, host, is_good) in [
        ("plain", "root", "DB.test", true),
        ("wild", "root", "db.test", true),
        ("deep middle", "root", "db.test", true),
        ("own", "own", "db.test", true),
        ("plain", "plain", "db.test", true),
        ("inside limited", "root", "db.other.test", true),
        ("address", "root", "127.0.0.1", true),
        ("plain", "plain", "other.test", false),
        ("client", "client", "db.test", false),
        ("outside", "limited", "db.test", false),
        ("address", "root", "127.0.0.2", false),
        ("wild-address", "root", "127.0.0.1", false),
        ("strange", "root", "db.test", false),
        ("plain", "root", "other.test", false),
        ("wild", "root", "a.db.test", false),
        ("own", "own", "unused", false),
        ("own", "root", "db.test", false),
        ("plain", "namesake", "db.test", false),
        ("plain root", "namesake", "db.test", false),
        ("deep", "root", "db.test", false),
        ("too-deep lower middle", "root", "db.test", false),
        ("outside limited", "root", "db.test", false),
        ("by-server plain", "root", "db.test", false),
        ("by-server", "plain", "db.test", false),
        ("renamed", "root", "db.test", false),
        ("client", "root", "db.test", false),
    ] {
        let checked = Trust::new(Verify::IssuerAndName, read(named)).check(&read(chain), host);
        assert_eq!(checked.is_ok(), is_good, "{chain} from {named} for {host}: {checked:?}");
    }
    let mut forged = read("plain")[0].to_vec();
    let name = forged.windows(7).position(|bytes| bytes == b"db.test").unwrap();
    forged[name] = b'x';
    let checked = Trust::new(Verify::IssuerAndName, read("root")).check(&[forged.into()], "xb.test");
    assert_eq!(checked, Err(CertificateError::BadSignature.into()));

    let trust = Trust::new(Verify::Issuer, read("root own"));
    let later = UnixTime::since_unix_epoch(Duration::from_secs(UnixTime::now().as_secs() + 3 * 86_400));
    for server in read("plain own") {
        let at = |time| trust.verify_server_cert(&server, &[], &"other.test".try_into().unwrap(), &[], time);
        assert!(at(UnixTime::now()).is_ok());
        assert!(at(later).unwrap_err().to_string().to_lowercase().contains("expired"));
    }
}
