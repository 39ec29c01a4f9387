//! Making users and roles of the plugin's file, and reporting where they cannot be the same.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use super::file::{Acl, Client, File, Index};
use super::rules::{self, Rule};
use crate::auth::directory::{Change, Role, RoleDefinition, User};
use crate::auth::{Hash, has_placeholder};
use crate::import::release::Release;
use crate::import::report::{Report, Severity};
use crate::mqtt::TopicFilter;

#[derive(Default)]
pub struct ImportedDirectory {
    pub changes: Vec<Change>,
    /// Never empty, since an anonymous client without roles could use every topic.
    pub anonymous_roles: Vec<String>,
}

struct Converter<'a> {
    file: &'a File,
    index: Index<'a>,
    path: &'a Path,
    report: &'a mut Report,
    /// `$SYS`, and the other first levels that start with `$` and that some rule names.
    reserved: BTreeSet<String>,
    /// The roles that each order of the plugin's roles has become.
    converted: BTreeMap<Vec<&'a str>, Vec<String>>,
    /// The name of each role that has been made, by where it comes from and what it says.
    made: BTreeMap<(Option<&'a str>, RoleDefinition), String>,
    names: BTreeSet<String>,
    changes: Vec<Change>,
}

impl ImportedDirectory {
    pub fn convert(text: &str, path: &Path, report: &mut Report) -> Self {
        // The parser's own words may quote a hash.
        let file: File = match serde_json::from_str(text) {
            Ok(file) => file,
            Err(cause) => {
                let text = format!("at column {}, this is not the JSON that the plugin writes", cause.column());
                report.add_at(path, Some(cause.line()), Severity::Faulty, text);
                return Self::default();
            }
        };
        let topics =
            file.roles.iter().flat_map(|role| KINDS.iter().flat_map(|kind| role.acls(kind))).map(|acl| &acl.topic);
        let reserved = topics
            .filter_map(|topic| topic.split('/').next())
            .filter(|level| level.starts_with('$') && *level != "$share");
        let (index, reserved) = (Index::of(&file), reserved.chain(["$SYS"]).map(String::from).collect());
        let (converted, made, names, changes) = Default::default();
        Converter { file: &file, index, path, report, reserved, converted, made, names, changes }.run()
    }
}

impl<'a> Converter<'a> {
    fn run(mut self) -> ImportedDirectory {
        self.check_unsubscribing();
        // Each role keeps its name for what it says by itself, whether a user has it or not.
        for name in Vec::from_iter(self.index.roles.keys().copied()) {
            self.roles_for(vec![name]);
        }
        let mut seen = BTreeSet::new();
        for client in self.file.clients.iter().filter(|client| seen.insert(&client.username)) {
            self.add_user(client);
        }
        let anonymous = self.file.anonymous_group.as_ref().map(|group| self.index.roles_of_group(group));
        let mut anonymous_roles = self.roles_for(anonymous.unwrap_or_default());
        if anonymous_roles.is_empty() {
            anonymous_roles.push(self.role(None, RoleDefinition::default()));
        }
        self.note(
            "rights apply to the topics of messages: a subscription that the plugin would refuse may be granted, and then \
             brings only topics that the client could have had. `darter users` and `darter roles` replace $CONTROL",
        );
        ImportedDirectory { changes: self.changes, anonymous_roles }
    }

    fn add_user(&mut self, client: &'a Client) {
        let name = &client.username;
        let hash = client.hash().map(|text| Hash::parse(&text)).transpose().unwrap_or_else(|cause| {
            self.note(format_args!("the user {name:?} is imported without a password: {cause}"));
            None
        });
        let client_id = client.clientid.as_deref().filter(|id| !id.is_empty());
        let pattern = client_id.filter(|id| !id.contains('*') && !id.contains("%u")).and_then(|id| id.parse().ok());
        if client_id.is_some() && pattern.is_none() {
            self.add(Severity::Unsafe, format_args!("the clientid of {name:?} would be taken for a pattern"));
        }
        let roles = self.roles_for(self.index.roles_of(client));
        let user = User::named(name).map(|user| User {
            hash,
            roles,
            is_disabled: client.disabled,
            client_id: pattern,
            ..user
        });
        match user.and_then(User::encode) {
            Ok(user) => self.changes.push(Change::User(user)),
            Err(cause) => self.add(Severity::Unsupported, format_args!("the user {name:?} is left out: {cause}")),
        }
    }

    /// The names of the roles that together decide as the plugin's roles do in this `order`.
    fn roles_for(&mut self, order: Vec<&'a str>) -> Vec<String> {
        if let Some(names) = self.converted.get(&order) {
            return names.clone();
        }
        let defaults = &self.file.defaults;
        let send = self.list(&order, "publishClientSend", defaults.publish_client_send);
        let receive = self.list(&order, "publishClientReceive", defaults.publish_client_receive);
        let mut is_narrowed = false;
        let read = rules::both(&self.subscriptions(&order), &receive, &mut is_narrowed);
        if is_narrowed {
            self.note(format_args!(
                "with the roles {order:?}, %u or %c meets a fixed name, so a little less may be readable"
            ));
        }
        let mut definitions =
            BTreeMap::from_iter(order.iter().map(|&role| ((Some(role), 0), RoleDefinition::default())));
        for (rules, is_read) in [(send, false), (read, true)] {
            for (priority, Rule { role, filter, allows }) in rules::priorities(&rules).into_iter().zip(rules) {
                let definition = definitions
                    .entry((role, priority))
                    .or_insert(RoleDefinition { priority, ..RoleDefinition::default() });
                let filters = match (is_read, allows) {
                    (false, true) => &mut definition.publish,
                    (false, false) => &mut definition.deny_publish,
                    (true, true) => &mut definition.subscribe,
                    (true, false) => &mut definition.deny_subscribe,
                };
                filters.push(filter);
            }
        }
        // A role that has said all under a higher priority needs no empty part.
        let ranked =
            BTreeSet::from_iter(definitions.keys().filter(|(_, priority)| *priority > 0).map(|(role, _)| *role));
        definitions.retain(|(role, _), definition| *definition != RoleDefinition::default() || !ranked.contains(role));
        let names = Vec::from_iter(definitions.into_iter().map(|((role, _), definition)| self.role(role, definition)));
        self.converted.insert(order, names.clone());
        names
    }

    fn list(&mut self, order: &[&'a str], kind: &str, allows_by_default: bool) -> Vec<Rule<'a>> {
        let mut rules = Vec::new();
        for &role in order {
            rules.extend(self.index.roles[role].acls(kind).into_iter().filter_map(|acl| self.rule(role, acl)));
        }
        rules.extend(self.by_default(allows_by_default));
        rules
    }

    fn by_default(&self, allows: bool) -> Vec<Rule<'a>> {
        if allows { Rule { role: None, filter: "#".into(), allows }.with_reserved(&self.reserved) } else { Vec::new() }
    }

    /// The topics for which the plugin grants some subscription, or fewer.
    fn subscriptions(&mut self, order: &[&'a str]) -> Vec<Rule<'a>> {
        // Filters that are refused as they stand, while narrower ones are not.
        let (mut rules, mut refused_filters) = (Vec::new(), Vec::new());
        for &name in order {
            let role = self.index.roles[name];
            if role.allowwildcardsubs == Some(false) {
                self.add(Severity::Unsafe, format_args!("the role {name:?} forbids wildcards, and Darter cannot"));
            }
            for acl in role.acls("subscribeLiteral") {
                if acl.allow && has_placeholder(&acl.topic) {
                    self.note(format_args!("left out of the role {name:?}: {:?}, in which % is plain text", acl.topic));
                } else if let Some(rule) = self.rule(name, acl) {
                    let is_wide = !rule.allows && rule.filter.contains(['+', '#']);
                    if is_wide { refused_filters.push((rules.len(), rule)) } else { rules.push(rule) }
                }
            }
            for acl in role.acls("subscribePattern") {
                match self.rule(name, acl) {
                    // Before 2.1, a pattern's wildcard also covers a first level that starts with $.
                    Some(rule) if self.report.release < Release::V21 => {
                        rules.extend(rule.with_reserved(&self.reserved))
                    }
                    rule => rules.extend(rule),
                }
            }
        }
        rules.extend(self.by_default(self.file.defaults.subscribe));
        for (place, Rule { role, filter, .. }) in refused_filters {
            let is_granted =
                |rules: &[Rule<'_>]| rules.iter().any(|rule| rule.allows && rules::covers(&rule.filter, &filter));
            if is_granted(&rules[place..]) {
                let role = role.unwrap_or_default();
                self.add(
                    Severity::Unsafe,
                    format_args!("the role {role:?} refuses just the filter {filter:?}, and Darter cannot"),
                );
            }
        }
        for (place, denial) in rules.iter().enumerate().filter(|(_, rule)| !rule.allows) {
            let is_wider = |rule: &Rule<'_>| {
                rules::may_overlap(&denial.filter, &rule.filter) && !rules::covers(&denial.filter, &rule.filter)
            };
            if rules[place..].iter().any(|rule| rule.allows && is_wider(rule)) {
                self.note(format_args!(
                    "a wider subscription no longer brings {:?}, which a role denies",
                    denial.filter
                ));
            }
        }
        rules
    }

    /// `None` for a rule that would grant more here than it does there, or that matches nothing.
    fn rule(&mut self, role: &'a str, &Acl { ref topic, allow, .. }: &Acl) -> Option<Rule<'a>> {
        let is_whole = |level: &str| !has_placeholder(level) || level.len() == 2;
        let (severity, fault) = match TopicFilter::new(topic.as_bytes()) {
            Ok(filter) if filter.is_shared() && allow => {
                (Severity::Unsupported, "rights here apply to topics, so grant it without $share/NAME/")
            }
            Ok(filter) if filter.is_shared() => {
                (Severity::Unsafe, "a Shared Subscription cannot be denied apart from its topics")
            }
            Err(_) if allow => (Severity::Note, "it is not a valid filter"),
            Err(_) => (Severity::Unsafe, "it is not a valid filter"),
            Ok(_) if has_placeholder(topic) && self.report.release < Release::V21 => {
                self.report
                    .add_release_note("%u and %c in the plugin's rules are replaced in 2.1, and plain text before");
                (if allow { Severity::Note } else { Severity::Unsafe }, "its % is plain text there")
            }
            Ok(_) if !topic.split('/').all(is_whole) => {
                (if allow { Severity::Note } else { Severity::Unsafe }, "its % is plain text there")
            }
            Ok(_) => return Some(Rule { role: Some(role), filter: topic.clone(), allows: allow }),
        };
        self.add(severity, format_args!("left out of the role {role:?}: {topic:?}, since {fault}"));
        None
    }

    /// Gives the name of the role that says this for the plugin's role `source`, and makes it if it is new.
    fn role(&mut self, source: Option<&'a str>, mut definition: RoleDefinition) -> String {
        let RoleDefinition { publish, subscribe, deny_publish, deny_subscribe, .. } = &mut definition;
        for filters in [publish, subscribe, deny_publish, deny_subscribe] {
            filters.sort();
            filters.dedup();
        }
        if let Some(name) = self.made.get(&(source, definition.clone())) {
            return name.clone();
        }
        let stem = source.unwrap_or("default").replace(|one| !Role::is_name_character(one), "-");
        let stem = &stem[..stem.floor_char_boundary(100)];
        let candidates = (1..).map(|number| if number == 1 { stem.into() } else { format!("{stem}.{number}") });
        let is_free = |name: &String| {
            !self.names.contains(name) && (Some(&**name) == source || !self.index.roles.contains_key(&**name))
        };
        let name = candidates
            .into_iter()
            .find(|name| !name.is_empty() && is_free(name))
            .expect("there are more numbers than roles");
        if source.is_some_and(|source| source != name) {
            self.note(format_args!("some of the role {:?} is in the role {name}", source.unwrap_or_default()));
        }
        match Role::new(&name, definition.clone()) {
            Ok(role) => self.changes.push(Change::Role(Arc::new(role))),
            Err(cause) => self.add(Severity::Unsafe, format_args!("the role {name} cannot be made: {cause}")),
        }
        self.names.insert(name.clone());
        self.made.insert((source, definition), name.clone());
        name
    }

    fn check_unsubscribing(&mut self) {
        let kinds = ["unsubscribeLiteral", "unsubscribePattern"];
        let mut rules = self.file.roles.iter().flat_map(|role| kinds.iter().flat_map(|kind| role.acls(kind)));
        if !self.file.defaults.unsubscribe || rules.any(|acl| !acl.allow) {
            self.add(Severity::Unsupported, "a client may always unsubscribe");
        }
    }

    fn note(&mut self, text: impl Display) {
        self.add(Severity::Note, text);
    }

    fn add(&mut self, severity: Severity, text: impl Display) {
        self.report.add_at(self.path, None, severity, text);
    }
}

/// The types of rule that grant topics.
const KINDS: [&str; 4] = ["publishClientSend", "publishClientReceive", "subscribeLiteral", "subscribePattern"];
