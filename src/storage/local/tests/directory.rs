//! The directory's file. That in `tests/fixtures/directory-v1` must open for ever.

use std::sync::Arc;

use fastrand::Rng;

use super::format::fixture_of;
use crate::auth::Hash;
use crate::auth::directory::{
    Ban, BanTarget, CertificateId, CertificateState, Change, Directory, OperatorRole, Role, RoleDefinition, Scope,
    Token, User, encode_pieces,
};
use crate::base::Timestamp;
use crate::storage::local::fake::FakeDisk;
use crate::storage::local::{DirectoryFile, StoreError};

#[test]
fn the_first_format_opens_with_all_that_it_holds() {
    let (disk, mut states) = (FakeDisk::default(), Vec::new());
    write(&disk, &[every_kind()], &mut states).unwrap();
    if let Some(folder) = std::env::var_os("WRITE_FIXTURE").map(std::path::PathBuf::from) {
        std::fs::write(folder.join("changes"), &disk.files()["changes"]).unwrap();
    }
    assert!(state(&fixture_of("directory-v1")).unwrap() == states[1]);
}

#[test]
fn a_power_cut_at_any_point_keeps_each_commit_whole_and_all_that_were_acknowledged() {
    let commits = [
        every_kind(),
        users(0..3000, "a"),
        users(5..6, "b"),
        users(0..3000, "c"),
        users(0..3000, "d"),
        users(7..8, "e"),
    ];
    let (whole, mut expected) = (FakeDisk::default(), Vec::new());
    write(&whole, &commits, &mut expected).unwrap();
    assert!(whole.used() < 2 * expected[6].len() as u64, "the file was rewritten");
    for operation in 0..whole.operations() {
        let (disk, mut states, random) = (FakeDisk::default(), Vec::new(), &mut Rng::with_seed(operation));
        disk.crash_at(operation);
        write(&disk, &commits, &mut states).ok();
        let acknowledged = states.len().saturating_sub(1);
        for disk in [disk.after_kill(), disk.after_power_cut(random), disk.after_power_cut(random)] {
            let found = state(&disk).unwrap();
            assert!(
                expected.iter().skip(acknowledged).take(2).any(|state| *state == found),
                "at operation {operation}"
            );
            assert!(state(&disk.after_power_cut(random)).unwrap() == found, "what a start has read stays");
        }
    }
}

#[test]
fn a_changed_byte_is_noticed_unless_nothing_is_lost_by_it() {
    let (disk, mut states) = (FakeDisk::default(), Vec::new());
    write(&disk, &[users(0..2, "a"), vec![Change::DeleteUser("user 1".into())]], &mut states).unwrap();
    let sound = disk.files().remove("changes").unwrap();
    for index in 0..sound.len() {
        let mut bytes = sound.clone();
        bytes[index] ^= 0x10;
        match state(&FakeDisk::with_files([("changes".into(), bytes)])) {
            Ok(found) => assert!(found == states[2], "at byte {index}"),
            Err(error) => assert!(matches!(error, StoreError::Damaged { .. }), "{error}"),
        }
    }
}

#[test]
fn a_full_disk_refuses_a_commit_whole_and_a_failed_sync_refuses_all_later_ones() {
    let disk = FakeDisk::default();
    let (mut file, _) = DirectoryFile::open_on(Arc::new(disk.clone())).unwrap();
    disk.set_capacity(150_000);
    assert!(file.commit(&users(0..5000, "a")).unwrap_err().is_out_of_space());
    file.commit(&users(0..1, "b")).unwrap();
    assert_eq!(DirectoryFile::open_on(Arc::new(disk.after_kill())).unwrap().1.users.count(), 1);
    for is_failing in [true, false] {
        disk.fail_syncs(is_failing);
        assert!(matches!(file.commit(&users(1..2, "b")), Err(StoreError::Sync { .. })));
    }
}

/// Notes the state at first, and after each commit that is acknowledged.
fn write(disk: &FakeDisk, commits: &[Vec<Change>], states: &mut Vec<Vec<u8>>) -> Result<(), StoreError> {
    let (mut file, directory) = (DirectoryFile::open_on(Arc::new(disk.clone()))?.0, Directory::default());
    states.push(Vec::new());
    for changes in commits {
        file.commit(changes)?;
        directory.apply(changes.clone(), &mut Scope::default());
        states.push(encode_pieces(directory.as_changes()).flatten().collect());
        let entries = directory.read().count();
        if file.is_mostly_outdated(entries) {
            file.rewrite(&directory)?;
        }
    }
    Ok(())
}

fn state(disk: &FakeDisk) -> Result<Vec<u8>, StoreError> {
    let directory = Directory::from(DirectoryFile::open_on(Arc::new(disk.clone()))?.1);
    Ok(encode_pieces(directory.as_changes()).flatten().collect())
}

fn users(numbers: std::ops::Range<usize>, role: &str) -> Vec<Change> {
    let user = |number| User { name: format!("user {number}"), roles: vec![role.repeat(40)], ..User::default() };
    numbers.map(|number| Change::User(user(number).encode().unwrap())).collect()
}

/// Each kind is added twice, and one of the two is deleted.
fn every_kind() -> Vec<Change> {
    let (mut changes, [long, short]) = (Vec::new(), [86, 43].map(|length| "A".repeat(length)));
    let hashes = [
        format!("$6$c2FsdA${long}"),
        format!("$7$101$c2FsdA${long}"),
        format!("$argon2id$v=19$m=64,t=2,p=1$c2FsdHNhbHQ${short}"),
        format!("$scram-sha-256$4096$c2FsdA${short}${short}"),
    ];
    for (number, hash) in hashes.iter().enumerate() {
        let (name, hash, roles) = (format!("u{number}"), Hash::parse(hash).ok(), vec!["kept".into()]);
        assert!(hash.is_some());
        let user =
            User { name, hash, roles, expires: Some(Timestamp(9)), is_disabled: true, client_id: "%u-*".parse().ok() };
        changes.push(Change::User(user.encode().unwrap()));
    }
    let certificate = |name: &str| Box::new(CertificateId { name: name.into(), serial: "1f".into(), issuer: [3; 16] });
    let ban = |target| Ban {
        target,
        since: Timestamp(1),
        until: Some(Timestamp(2)),
        reason: Some("r".into()),
        by: Some("b".into()),
    };
    for (name, role) in [("kept", OperatorRole::Operator), ("gone", OperatorRole::Admin)] {
        let [publish, subscribe, deny, deny_publish, deny_subscribe] =
            ["a", "b", "c", "d", "e"].map(|it| vec![it.into()]);
        let definition = RoleDefinition { publish, subscribe, deny, deny_publish, deny_subscribe, priority: -1 };
        changes.extend([
            Change::User(User::named(name).unwrap().encode().unwrap()),
            Change::Role(Role::new(name, definition).unwrap().into()),
            Change::Ban(ban(BanTarget::User(name.into())).into()),
            Change::Token(
                Token { name: name.into(), role, digest: [5; 32], created: Timestamp(3), expires: Some(Timestamp(4)) }
                    .into(),
            ),
            Change::Certificate(
                certificate(name),
                CertificateState { expires: Timestamp(5), revoked: Some(Timestamp(6)) },
            ),
        ]);
    }
    let targets = ["10.0.0.0/8", "2001:db8::/32"]
        .into_iter()
        .filter_map(BanTarget::address)
        .chain([BanTarget::ClientId("c".into())]);
    changes.extend(targets.map(|target| Change::Ban(ban(target).into())));
    changes.extend([Change::DeleteUser, Change::DeleteRole, Change::DeleteToken].map(|delete| delete("gone".into())));
    changes.extend([
        Change::DeleteBan(BanTarget::User("gone".into()).into()),
        Change::DeleteCertificate(certificate("gone")),
    ]);
    changes
}
