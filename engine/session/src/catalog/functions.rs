//! The catalog's functions.

use std::sync::Arc;

use fulmen_catalog::{Change, Function, ObjectName};
use fulmen_common::Result;

use super::{Context, Names};
use crate::errors;

impl Names<'_> {
    pub fn stored_function(&self, name: &[String]) -> Result<Option<(ObjectName, Arc<Function>)>> {
        let name = self.object_name(name)?;
        let name = ObjectName { name: name.name.to_lowercase(), ..name };
        Ok(self.context.snapshot()?.function(&name).cloned().map(|function| (name, function)))
    }
}

impl Context<'_> {
    fn function_name(&self, name: &[String]) -> Result<ObjectName> {
        self.object_name(name).map(|name| ObjectName { name: name.name.to_lowercase(), ..name })
    }

    pub fn store_function(
        &self,
        name: &[String],
        function: Function,
        replace: bool,
        if_not_exists: bool,
    ) -> Result<()> {
        let (name, function) = (self.function_name(name)?, Arc::new(function));
        self.commit(|snapshot| match (snapshot.database(&name.database), snapshot.function(&name)) {
            (None, _) => Err(errors::no_database(&name.database)),
            (_, Some(_)) if if_not_exists => Ok(Vec::new()),
            (_, Some(_)) if !replace => {
                Err(errors::ROUTINE_EXISTS.error(format!("The function {name} already exists.")))
            }
            _ => Ok(vec![Change::PutFunction(name.clone(), function.clone())]),
        })
        .map(drop)
    }

    pub fn drop_stored_function(&self, name: &[String], if_exists: bool) -> Result<()> {
        let name = self.function_name(name)?;
        self.commit(|snapshot| match snapshot.function(&name) {
            Some(_) => Ok(vec![Change::DropFunction(name.clone())]),
            None if if_exists => Ok(Vec::new()),
            None => Err(errors::ROUTINE_NOT_FOUND.error(format!("There is no function named {name}."))),
        })
        .map(drop)
    }
}
