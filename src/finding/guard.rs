//! The guard's rules and their items. Denials, exceptions, metrics and commands all speak of them.

use super::Id;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Rule {
    Reserved,
    Identity,
    Host,
    Placement,
    Limits,
    Token,
    Bindings,
    Gpu,
}

impl Rule {
    pub const ALL: [Self; 8] = [
        Self::Reserved,
        Self::Identity,
        Self::Host,
        Self::Placement,
        Self::Limits,
        Self::Token,
        Self::Bindings,
        Self::Gpu,
    ];

    /// The rule that a finding breaks, if it is one of the guard's items.
    pub fn of(id: Id) -> Option<Self> {
        Item::of(id).map(Item::rule)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Reserved => "reserved",
            Self::Identity => "identity",
            Self::Host => "host",
            Self::Placement => "placement",
            Self::Limits => "limits",
            Self::Token => "token",
            Self::Bindings => "bindings",
            Self::Gpu => "gpu",
        }
    }
}

/// Makes [`Item`] from each rule's items, which are named as their ids are.
macro_rules! items {
    ($($rule:ident: $($item:ident),*;)*) => {
        /// One thing that a rule forbids, and the least that an exception can allow.
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Item { $($($item,)*)* }

        impl Item {
            pub const ALL: &[Self] = &[$($(Self::$item,)*)*];

            pub fn rule(self) -> Rule {
                match self { $($(Self::$item => Rule::$rule,)*)* }
            }

            pub fn id(self) -> Id {
                match self { $($(Self::$item => Id::$item,)*)* }
            }

            pub fn of(id: Id) -> Option<Self> {
                match id {
                    $($(Id::$item => Some(Self::$item),)*)*
                    _ => None,
                }
            }
        }
    };
}

items! {
    Reserved: ReservedName, ReservedOwner, ReservedKey, ReservedWrite, ReservedAdopt;
    Identity: IdentityLabel;
    Host: HostNetwork, HostPid, HostIpc, Privileged, HostPort, HostPath, GitRepo,
        Capability, ProcMount, Seccomp, AppArmor, SeLinux, ExternalIps, RuntimeAnnotation;
    Placement: NodeName, Priority, Toleration;
    Limits: ZeroLimit, InvalidLimits;
    Token: Automount, Audience, TokenSecret;
    Bindings: BindingSubject;
    Gpu: DeviceVariable, Cdi;
}

impl Item {
    /// As an exception spells it, such as `host/hostPath:/mnt`. Only some items take a subject.
    pub fn about(self, subject: &str) -> String {
        self.id().about(subject)
    }

    /// An exception for it would let a tenant pass for NVCA, or for another tenant. No command proposes one.
    pub fn guards_identity(self) -> bool {
        matches!(self.rule(), Rule::Reserved | Rule::Identity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_items_id_begins_with_its_rule() {
        for item in Item::ALL {
            let start = format!("guard/{}/", item.rule().name());
            assert!(item.id().to_string().starts_with(&start), "{item:?}");
        }
    }
}
