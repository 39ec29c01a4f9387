//! Which listener, bridge or plugin each line belongs to. Nothing ends a block but the next of its own kind.

use std::collections::HashMap;

use super::conversion::Conversion;
use super::directives::{self, AppliesTo, Handling};
use super::lines::{Line, Scope};
use super::release::Release;
use super::report::Severity;

#[derive(Default)]
pub struct Scopes {
    pub global: Scope,
    /// The first is the default listener, which may not be opened.
    pub listeners: Vec<Scope>,
    pub bridges: Vec<Scope>,
    pub is_per_listener: bool,
}

/// A plugin, and the listeners that use it, where `None` is all.
struct Plugin {
    line: Line,
    options: Vec<Line>,
    used_by: Vec<Option<usize>>,
}

impl Conversion {
    pub(super) fn group_into_scopes(&mut self, lines: Vec<Line>) -> Scopes {
        let mut scopes = Scopes { listeners: vec![Scope::default()], ..Scopes::default() };
        let mut plugins = Vec::new();
        // Each file has its own current listener and bridge.
        let (mut cursors, mut has_security) = (HashMap::<_, (usize, Option<usize>)>::new(), false);
        for line in lines {
            let Some(applies_to) = self.classify(&line) else { continue };
            let (listener, bridge) = cursors.entry(line.file.clone()).or_default();
            match &*line.name {
                "listener" => {
                    *listener = scopes.listeners.len();
                    scopes.listeners.push(Scope::default());
                }
                "port" | "bind_address" if self.report.release == Release::V21 => *listener = 0,
                "connection" => {
                    *bridge = Some(scopes.bridges.len());
                    scopes.bridges.push(Scope::default());
                }
                "per_listener_settings" => {
                    scopes.is_per_listener = self.flag(&Scope(vec![line.clone()]), &line.name).unwrap_or(false);
                    if scopes.is_per_listener && has_security {
                        self.report.add(&line, Severity::Faulty, "it must come before any security setting");
                    }
                }
                _ => {}
            }
            has_security |= applies_to == AppliesTo::Security;
            let (listener, own) = (*listener, scopes.is_per_listener.then_some(*listener));
            match applies_to {
                AppliesTo::Listener if matches!(&*line.name, "port" | "bind_address") => {
                    scopes.listeners[0].0.push(line)
                }
                AppliesTo::Listener => scopes.listeners[listener].0.push(line),
                AppliesTo::Security => scopes.of(own).0.push(line),
                AppliesTo::Global => scopes.global.0.push(line),
                AppliesTo::Plugin => self.add_plugin_line(line, &mut plugins, own, listener),
                AppliesTo::Bridge => match bridge.map(|index| &mut scopes.bridges[index]) {
                    Some(bridge) => bridge.0.push(line),
                    None => self.report.add(&line, Severity::Faulty, "it must follow a connection line"),
                },
            }
        }
        plugins.into_iter().for_each(|plugin| self.convert_plugin(plugin, &mut scopes));
        scopes
    }

    /// Reports a line that is not converted, and gives what it applies to if it is valid.
    fn classify(&mut self, line: &Line) -> Option<AppliesTo> {
        let Some(directive) = directives::find(&line.name) else {
            self.report.add(line, Severity::Faulty, "no release of Mosquitto from 1.6 to 2.1 has this directive");
            return None;
        };
        let is_among = |values: &str| values.split(' ').any(|value| value == line.words().concat());
        let (severity, text) = match directive.handling {
            _ if line.value.is_empty() => (Severity::Faulty, "the value is missing"),
            Handling::Converted if line.name == "include_dir" => {
                (Severity::Unnecessary, "Mosquitto ignores it in an included file")
            }
            Handling::Converted => return Some(directive.applies_to),
            Handling::Unsupported(values) | Handling::Unsafe(values) if is_among(values) => {
                (Severity::Unnecessary, directive.text)
            }
            Handling::Unnecessary => (Severity::Unnecessary, directive.text),
            Handling::Unsupported(_) => (Severity::Unsupported, directive.text),
            Handling::Unsafe(_) => (Severity::Unsafe, directive.text),
        };
        self.report.add(line, severity, text);
        (severity != Severity::Faulty).then_some(directive.applies_to)
    }

    fn add_plugin_line(&mut self, line: Line, plugins: &mut Vec<Plugin>, own: Option<usize>, listener: usize) {
        let used_by = match directives::modern(&line.name) {
            "plugin" => vec![own],
            "global_plugin" => vec![None],
            "plugin_load" => Vec::new(),
            "plugin_use" => {
                let is_named =
                    |plugin: &&mut Plugin| plugin.line.name == "plugin_load" && plugin.line.word() == line.value;
                return match plugins.iter_mut().find(is_named) {
                    Some(plugin) => plugin.used_by.push(Some(listener)),
                    None => self.report.add(&line, Severity::Faulty, "no plugin_load above has this name"),
                };
            }
            _ => {
                return match plugins.last_mut() {
                    Some(plugin) => plugin.options.push(line),
                    None => self.report.add(&line, Severity::Faulty, "it must follow a plugin line"),
                };
            }
        };
        plugins.push(Plugin { line, options: Vec::new(), used_by });
    }

    /// Turns the three plugins that only read a file into lines that name the file, and reports any other.
    fn convert_plugin(&mut self, Plugin { line, options, used_by }: Plugin, scopes: &mut Scopes) {
        let is = |library: &str| line.value.ends_with(&format!("mosquitto_{library}.so"));
        let known = [("password_file", "password_file"), ("acl_file", "acl_file"), (DYNAMIC_SECURITY, "config_file")];
        let Some((name, key)) = known.into_iter().find(|(name, _)| is(name)) else {
            let (severity, text) = match is("persist_sqlite") {
                true => (Severity::Unsupported, "the sessions and messages in SQLite are not imported"),
                false => (Severity::Unsafe, "there are no plugins; see [auth.http] and [auth.jwt]"),
            };
            return self.report.add(&line, severity, text);
        };
        let Some(option) = options.iter().rfind(|option| option.name.ends_with(&format!("_opt_{key}"))) else {
            return self.report.add(&line, Severity::Faulty, format!("plugin_opt_{key} is missing"));
        };
        for listener in used_by {
            let scope = scopes.of(listener);
            if scope.last(name).is_some() {
                self.report.add(option, Severity::Unsafe, "a listener can have only one such file; merge them");
            }
            scope.0.push(Line { name: name.into(), ..option.clone() });
        }
    }
}

impl Scopes {
    fn of(&mut self, listener: Option<usize>) -> &mut Scope {
        listener.map_or(&mut self.global, |index| &mut self.listeners[index])
    }
}

/// The plugin, and the name of the line that it becomes.
pub(super) const DYNAMIC_SECURITY: &str = "dynamic_security";
