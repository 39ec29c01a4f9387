//! `dynamic-security.json`, and the order in which the plugin reads it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct File {
    #[serde(default, rename = "defaultACLAccess")]
    pub defaults: Defaults,
    #[serde(default)]
    pub clients: Vec<Client>,
    #[serde(default)]
    pub groups: Vec<Group>,
    #[serde(default)]
    pub roles: Vec<Role>,
    pub anonymous_group: Option<String>,
}

/// What holds where no rule matches.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "the plugin defines them")]
pub struct Defaults {
    pub publish_client_send: bool,
    pub publish_client_receive: bool,
    pub subscribe: bool,
    pub unsubscribe: bool,
}

#[derive(Deserialize)]
pub struct Client {
    pub username: String,
    #[serde(default)]
    pub disabled: bool,
    pub clientid: Option<String>,
    encoded_password: Option<String>,
    password: Option<String>,
    salt: Option<String>,
    iterations: Option<u32>,
    #[serde(default)]
    roles: Vec<Reference>,
}

#[derive(Deserialize)]
pub struct Group {
    groupname: String,
    #[serde(default)]
    roles: Vec<Reference>,
    #[serde(default)]
    clients: Vec<Reference>,
}

#[derive(Deserialize)]
pub struct Role {
    pub rolename: String,
    pub allowwildcardsubs: Option<bool>,
    #[serde(default)]
    acls: Vec<Acl>,
}

#[derive(Deserialize)]
pub struct Acl {
    acltype: String,
    pub topic: String,
    #[serde(default)]
    pub allow: bool,
    #[serde(default)]
    priority: i64,
}

#[derive(Deserialize)]
struct Reference {
    #[serde(alias = "rolename", alias = "username")]
    name: String,
    priority: Option<i64>,
}

/// The file's entries by name. Of two with one name, the first counts.
pub struct Index<'a> {
    pub roles: BTreeMap<&'a str, &'a Role>,
    groups: BTreeMap<&'a str, &'a Group>,
    /// The groups of each user, with their priorities for that user.
    memberships: BTreeMap<&'a str, Vec<Reference>>,
}

impl<'a> Index<'a> {
    pub fn of(file: &'a File) -> Self {
        let roles = file.roles.iter().rev().map(|role| (&*role.rolename, role)).collect();
        let groups = BTreeMap::from_iter(file.groups.iter().rev().map(|group| (&*group.groupname, group)));
        let mut memberships = BTreeMap::<_, Vec<_>>::new();
        for (&name, group) in &groups {
            for member in &group.clients {
                memberships
                    .entry(&*member.name)
                    .or_default()
                    .push(Reference { name: name.into(), priority: member.priority });
            }
        }
        Self { roles, groups, memberships }
    }

    /// The names of a client's roles in the order in which they are asked: its own, and then those of each group.
    pub fn roles_of(&self, client: &'a Client) -> Vec<&'a str> {
        let groups = in_order(self.memberships.get(&*client.username).map_or(&[], Vec::as_slice));
        self.existing(
            in_order(&client.roles).into_iter().chain(groups.into_iter().flat_map(|name| self.roles_of_group(name))),
        )
    }

    pub fn roles_of_group(&self, name: &str) -> Vec<&'a str> {
        self.existing(self.groups.get(name).into_iter().flat_map(|group| in_order(&group.roles)))
    }

    fn existing(&self, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
        let mut seen = BTreeSet::new();
        names.filter(|name| self.roles.contains_key(name) && seen.insert(*name)).collect()
    }
}

impl Client {
    /// As a password file would have it.
    pub fn hash(&self) -> Option<String> {
        let in_parts = || Some(format!("$7${}${}${}", self.iterations?, self.salt.as_ref()?, self.password.as_ref()?));
        self.encoded_password.clone().or_else(in_parts)
    }
}

impl Role {
    /// Its rules of one type, the highest priority first. Of two for one topic, the first in the file counts.
    pub fn acls(&self, kind: &str) -> Vec<&Acl> {
        let mut seen = BTreeSet::new();
        let mut acls = Vec::from_iter(
            self.acls.iter().filter(|acl| acl.acltype.eq_ignore_ascii_case(kind) && seen.insert(&acl.topic)),
        );
        acls.sort_by_key(|acl| Reverse(acl.priority));
        acls
    }
}

/// The highest priority first, and then by name. Of two with one name, the first counts.
fn in_order(references: &[Reference]) -> Vec<&str> {
    let mut seen = BTreeSet::new();
    let mut references = Vec::from_iter(references.iter().filter(|reference| seen.insert(&reference.name)));
    references.sort_by_key(|reference| (Reverse(reference.priority.unwrap_or(-1)), &reference.name));
    references.into_iter().map(|reference| &*reference.name).collect()
}
