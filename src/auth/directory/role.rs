//! A named set of topic rights.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

use crate::auth::rules::{Access, Effect, FilterError, Names, Rule, Rules};

#[derive(Debug)]
pub struct Role {
    pub name: String,
    pub definition: RoleDefinition,
    publish: Rules,
    subscribe: Rules,
    denies_by_user: bool,
    denies_by_client_id: bool,
}

/// Lists of topic filters, in which `%u` stands for the user name and `%c` for the client id.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RoleDefinition {
    pub publish: Vec<String>,
    pub subscribe: Vec<String>,
    /// Neither may be done.
    pub deny: Vec<String>,
    pub deny_publish: Vec<String>,
    pub deny_subscribe: Vec<String>,
    /// Of a client's roles that name a topic, those with the highest priority decide.
    pub priority: i32,
}

#[derive(Debug, thiserror::Error)]
pub enum BadRole {
    #[error("a role's name must be 1 to {MAX_NAME} bytes of letters, digits, -, _, ., :, / and @")]
    Name,
    #[error("the filter {0:?} is not valid: {1}")]
    Filter(String, FilterError),
    #[error("a role's filters may have 120 KiB in all; split it, or use %u")]
    TooLarge,
}

impl Role {
    pub fn new(name: &str, definition: RoleDefinition) -> Result<Self, BadRole> {
        let RoleDefinition { publish, subscribe, deny, deny_publish, deny_subscribe, .. } = &definition;
        let filters = [publish, subscribe, deny, deny_publish, deny_subscribe].into_iter().flatten();
        if !(1..=MAX_NAME).contains(&name.len()) || !name.chars().all(Self::is_name_character) {
            return Err(BadRole::Name);
        } else if filters.map(|filter| filter.len() + 3).sum::<usize>() > MAX_BYTES {
            return Err(BadRole::TooLarge);
        }
        let publish = rules([(Effect::Write, publish), (Effect::Deny, deny), (Effect::Deny, deny_publish)])?;
        let subscribe = rules([(Effect::Read, subscribe), (Effect::Deny, deny), (Effect::Deny, deny_subscribe)])?;
        let [denies_by_user, denies_by_client_id] =
            ["%u", "%c"].map(|placeholder| publish.denies_by(placeholder) || subscribe.denies_by(placeholder));
        Ok(Self { name: name.into(), definition, publish, subscribe, denies_by_user, denies_by_client_id })
    }

    /// None of them parts the roles in a spreadsheet's cell.
    pub fn is_name_character(character: char) -> bool {
        character.is_alphanumeric() || "-_.:/@".contains(character)
    }

    #[inline]
    pub(in crate::auth) fn rules(&self, access: Access) -> &Rules {
        if access == Access::Read { &self.subscribe } else { &self.publish }
    }

    /// A name with a `/` matches no placeholder, and would so slip past a deny.
    pub(in crate::auth) fn is_evaded_by(&self, names: Names) -> bool {
        (self.denies_by_user && names.user.contains('/')) || (self.denies_by_client_id && names.client_id.contains('/'))
    }
}

fn rules(lists: [(Effect, &Vec<String>); 3]) -> Result<Rules, BadRole> {
    let mut rules = Rules::default();
    for (effect, filters) in lists {
        for filter in filters {
            let rule = Rule { effect, filter: filter.as_str().into(), is_pattern: true, line: None };
            rules.add(rule).map_err(|cause| BadRole::Filter(filter.clone(), cause))?;
        }
    }
    Ok(rules)
}

impl Serialize for Role {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.name, &self.definition).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Role {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (name, definition) = <(String, RoleDefinition)>::deserialize(deserializer)?;
        Self::new(&name, definition).map_err(D::Error::custom)
    }
}

const MAX_NAME: usize = 128;

/// One change has to fit into a message of a cluster's engine.
const MAX_BYTES: usize = 120 * 1024;
